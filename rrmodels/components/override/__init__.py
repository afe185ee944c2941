"""A likelihood that a subclass of a model defines."""
