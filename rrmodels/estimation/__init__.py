"""From a model specification to an estimate."""
