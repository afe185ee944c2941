"""Directly asked items that measure the trait: the latent class model."""
