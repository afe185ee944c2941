"""Category models and the mixture likelihood, on arrays with a leading axis of replicates."""
