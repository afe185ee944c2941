"""Conversion of user input to the arrays that the likelihoods require."""
