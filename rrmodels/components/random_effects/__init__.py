"""A normal random intercept that groups of rows share."""
