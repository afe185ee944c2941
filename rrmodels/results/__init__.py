"""Results of a fit: estimates, tests, predictions, margins and summaries."""
