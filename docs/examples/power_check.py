"""Planned power against the rejection rate of the default interval in simulated surveys."""

import numpy as np
import pandas as pd

import rrmodels as rr

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
CROSSWISE = rr.designs.crosswise(p=0.25)
KUK = rr.designs.kuk(p_trait=0.6, p_other=0.3, draws=3)
UNRELATED = {p: rr.designs.unrelated_question(p=p, p_innocuous=0) for p in (0.7, 0.3)}
PLANS = {
    "forced response, against 0": (FORCED, {"prevalence": 0.1}),
    "crosswise, against 0.1": (CROSSWISE, {"prevalence": 0.2, "null": 0.1}),
    "Kuk, against 0.3": (KUK, {"prevalence": 0.2, "null": 0.3}),
    "unknown innocuous rate": (
        UNRELATED,
        {"prevalence": 0.15, "null": 0.05, "noncompliance": rr.UnknownRate(), "share": 0.25},
    ),
    "two samples": (FORCED, {"prevalence": 0.3, "baseline": 0.2}),
    "crosswise against a smaller direct sample": (
        CROSSWISE,
        {"prevalence": 0.2, "baseline": 0.1, "baseline_design": rr.designs.direct(), "ratio": 0.5},
    ),
}


def simulate_power(design, plan, n, n_replicates):
    rule, is_pair = plan.get("noncompliance"), "baseline" in plan
    arms = design if rule else {"treated": design}
    # Each arm's effective design under non-compliance, its prevalence and its size.
    arm_specs = {
        arm: (
            rule.mix(arm_design, plan["share"]) if rule else arm_design,
            plan["prevalence"],
            n / len(arms),
        )
        for arm, arm_design in arms.items()
    }
    if is_pair:
        arms = arms | {"baseline": plan.get("baseline_design", design)}
        arm_specs["baseline"] = arms["baseline"], plan["baseline"], n * plan.get("ratio", 1)

    def simulate_counts(rng):
        counts = [
            (arm, answer, count)
            for arm, (arm_design, prevalence, size) in arm_specs.items()
            for answer, count in enumerate(
                rng.multinomial(
                    int(np.ceil(size)), arm_design.matrix @ [1 - prevalence, prevalence]
                )
            )
        ]
        return pd.DataFrame(counts, columns=["arm", "y", "n"])

    def compute_estimates(data):
        options = {"design": arms, "arm": data["arm"], "freq_weights": data["n"]}
        result = rr.RRModel(data["y"], noncompliance=rule, **options).fit()
        return result.prevalence_difference(data["arm"]) if is_pair else result.prevalence()

    truth = {"treated" if is_pair else "prevalence": plan["prevalence"] - plan.get("baseline", 0)}
    null = plan.get("null", 0)
    table = rr.planning.monte_carlo(
        simulate_counts, compute_estimates, truth, n_replicates, null=null, rng=1
    )
    return table["power"].item()


def main(n_replicates=2000):
    rows = {}
    for name, (design, plan) in PLANS.items():
        n = rr.planning.sample_size(design, power=0.8, **plan)
        rows[name] = {
            "n": n,
            "planned": rr.planning.power(design, n=n, **plan),
            "simulated": simulate_power(design, plan, n, n_replicates),
        }
    return pd.DataFrame.from_dict(rows, "index")


if __name__ == "__main__":
    print(main().round(3).to_string())
