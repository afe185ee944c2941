"""Benchmark registration, timing, and the simulated data common to all benchmarks."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

SIZES = (300, 2_500, 100_000, 1_000_000)
KINDS = ("numeric", "string", "C()")
CASES = []


@dataclass
class Case:
    name: str
    #: Takes the number of rows. Returns the rrmodels and baseline callables, without arguments.
    #: A baseline that times itself, as R does, returns a Seconds. None means it is not installed.
    prepare: Callable
    baseline: str
    sizes: tuple = SIZES
    #: For some sizes, the maximum acceptable ratio of the rrmodels time to the baseline time.
    targets: dict = field(default_factory=dict)
    #: Above this row count the baseline takes minutes, so only rrmodels is timed.
    baseline_rows: float = np.inf


class Seconds(float):
    pass


def register_case(name, baseline, sizes=SIZES, targets=None, baseline_rows=np.inf):
    def register(prepare):
        CASES.append(Case(name, prepare, baseline, sizes, targets or {}, baseline_rows))
        return prepare

    return register


def _time_call(call):
    start = time.process_time()
    outcome = call()
    return outcome if isinstance(outcome, Seconds) else time.process_time() - start


def time_pair(subject, baseline, time_budget=0.5):
    """Alternate the calls for about `time_budget` seconds each. Return their minimum CPU times."""
    calls = [subject] if baseline is None else [subject, baseline]
    times, elapsed = [[] for _ in calls], [0.0 for _ in calls]
    for _ in range(30):
        for index, call in enumerate(calls):
            if elapsed[index] < time_budget * (1 if len(times[index]) > 2 else 4):
                start = time.perf_counter()
                times[index].append(_time_call(call))
                elapsed[index] += time.perf_counter() - start
    return min(times[0]), None if baseline is None else min(times[1])


def measure_peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def simulate_covariates(row_count, kind="numeric", seed=0):
    """Return simulated covariates, the right side of their formula, and a linear predictor."""
    rng = np.random.default_rng(seed)
    if kind == "numeric":
        frame = pd.DataFrame(rng.normal(size=(row_count, 8)), columns=[f"x{j}" for j in range(8)])
        return frame, " + ".join(frame), frame.to_numpy() @ np.linspace(-0.4, 0.4, 8)
    codes = pd.DataFrame({f"g{k}": rng.integers(k, size=row_count) for k in (2, 3, 4)})
    linear_predictor = codes.to_numpy() @ [0.4, -0.2, 0.1]
    if kind == "C()":
        return codes, " + ".join(f"C({name})" for name in codes), linear_predictor
    return "level " + codes.astype(str), " + ".join(codes), linear_predictor


def simulate_survey(row_count, design, kind="numeric", seed=0):
    """Return a simulated frame with the `truth` and its masked answer `y`, and the right side."""
    frame, rhs, linear_predictor = simulate_covariates(row_count, kind, seed)
    rng, truth_count = np.random.default_rng(seed + 1), len(design.truths)
    cutpoints = special.logit(np.arange(1, truth_count) / truth_count) + 0.3
    frame["truth"] = np.searchsorted(cutpoints, linear_predictor + rng.logistic(size=row_count))
    frame["y"] = design.simulate(np.array(design.truths)[frame["truth"]], rng)
    return frame, rhs
