import json
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


class SimulatedData:
    """The simulated surveys in tests/surveys, and independent fits of them."""

    directory = Path(__file__).parent / "surveys"

    def __init__(self):
        self.exact = self.read_json("exact.json")

    def read_json(self, name):
        return json.loads((self.directory / name).read_text())

    def read_csv(self, name):
        return pd.read_csv(self.directory / name)


class Reference:
    """Other packages' surveys and results, which cannot be shipped with this one."""

    def __init__(self, directory):
        self.directory = directory
        entries = json.loads((directory / "peers.json").read_text())
        self.peers = {entry["id"]: entry for entry in entries}

    def data(self, name):
        return pd.read_csv(self.directory / "data" / name)


@pytest.fixture(scope="session")
def simulated():
    return SimulatedData()


@pytest.fixture(scope="session")
def reference():
    directory = os.environ.get("RRMODELS_REFERENCE")
    if not directory:
        pytest.skip("set RRMODELS_REFERENCE to the directory of reference surveys and results")
    return Reference(Path(directory))
