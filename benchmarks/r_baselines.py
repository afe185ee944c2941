"""R baselines, which are timed inside R to exclude its start-up time."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import Seconds

# masked(a, b) is the binomial family with P(yes) = a + (b - a) * P(trait), for glm and glmer.
_PROGRAM = """
masked <- function(p_absent, p_present, link = "logit") {{
  base <- make.link(link)
  slope <- p_present - p_absent
  masked_link <- structure(class = "link-glm", list(
    linkfun = function(mu) base$linkfun(pmin(pmax((mu - p_absent) / slope, 0.05), 0.95)),
    linkinv = function(eta) p_absent + slope * base$linkinv(eta),
    mu.eta = function(eta) slope * base$mu.eta(eta),
    valideta = function(eta) TRUE,
    name = "masked"
  ))
  binomial(masked_link)
}}
{libraries}
data <- read.csv("data.csv", stringsAsFactors = TRUE, check.names = FALSE)
elapsed <- system.time({{ {code} }})
cat("\\n", elapsed[["user.self"]] + elapsed[["sys.self"]])
"""


def format_masked_family(design, link="logit"):
    """Return the R code of the GLM family for a `design` with two answers and two truths."""
    p_absent, p_present = map(float, design.matrix[1])
    return f'masked({p_absent!r}, {p_present!r}, "{link}")'


def _format_imports(packages):
    return "\n".join(f"suppressMessages(library({name}))" for name in packages)


@functools.cache
def _is_installed(packages):
    if not shutil.which("Rscript"):
        return False
    command = ["Rscript", "-e", _format_imports(packages) or "0"]
    return subprocess.run(command, capture_output=True).returncode == 0


def make_r_baseline(code, frame, packages=()):
    """Return a callable that runs `code` on `frame` (`data` in R) and returns its CPU Seconds.

    Return None if R or one of `packages` is not installed.
    """
    if not _is_installed(tuple(packages)):
        return None

    def run_script():
        with tempfile.TemporaryDirectory() as directory:
            frame.to_csv(Path(directory, "data.csv"), index=False)
            Path(directory, "run.R").write_text(
                _PROGRAM.format(libraries=_format_imports(packages), code=code)
            )
            process = subprocess.run(
                ["Rscript", "run.R"], cwd=directory, capture_output=True, text=True
            )
        if process.returncode:
            raise RuntimeError(f"R failed on {code}:\n{process.stderr}")
        return Seconds(process.stdout.split()[-1])

    return run_script
