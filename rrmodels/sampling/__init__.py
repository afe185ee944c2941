"""Sampling designs: the meat of sandwich covariances, and bootstrap weights."""
