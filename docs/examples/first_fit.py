"""Fit a simulated forced-response survey, and print what a paper would report."""

import rrmodels as rr

survey = rr.datasets.simulate_survey()
model = rr.ForcedResponseRR.from_formula(
    "answer ~ age + female + region", survey, p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6
)
result = model.fit()
print(result.summary(), result.prevalence(by="region"), result.get_margeff().summary(), sep="\n\n")
