"""A directly observed outcome that the trait predicts."""
