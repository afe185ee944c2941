"""Estimands, confidence intervals and hypothesis tests."""
