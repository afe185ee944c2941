"""Time rrmodels against baselines, on simulated data: python benchmarks/run.py [pattern]."""

import argparse
import importlib
import os
import re
import warnings
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match it")
    parser.add_argument("--max-rows", type=int, default=1_000_000)
    parser.add_argument("--targets", action="store_true", help="run only sizes with a target")
    arguments = parser.parse_args()
    # One thread for every library, set before numpy loads, makes CPU times comparable.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    harness = importlib.import_module("harness")
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        importlib.import_module(path.stem)
    warnings.simplefilter("ignore")
    print(f"{'case':<42}{'rows':>10}{'ms':>10}{'MB':>8}{'ratio':>9}  baseline (goal)")
    for case in harness.CASES:
        for row_count in case.targets if arguments.targets else case.sizes:
            if row_count > arguments.max_rows or not re.search(arguments.pattern, case.name):
                continue
            subject, baseline = case.prepare(row_count)
            subject_time, baseline_time = harness.time_pair(
                subject, baseline if row_count <= case.baseline_rows else None
            )
            ratio, target = (
                baseline_time and subject_time / baseline_time,
                case.targets.get(row_count),
            )
            megabytes = harness.measure_peak_memory(subject) / 1e6
            line = f"{case.name:<42}{row_count:>10,}{subject_time * 1e3:>10.1f}{megabytes:>8.1f}"
            line += f"{ratio:>9.3g}  {case.baseline}" if ratio else f"{'-':>9}"
            if ratio and target:
                line += f" ({target:.3g}: {'met' if ratio <= target else 'MISSED'})"
            print(line, flush=True)


if __name__ == "__main__":
    main()
