"""Unknown probabilities in the design, and respondents who depart from it."""
