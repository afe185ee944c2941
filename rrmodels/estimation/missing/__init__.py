"""Weighting and imputation for covariates that are missing at random."""
