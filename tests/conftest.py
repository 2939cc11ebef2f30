import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# On a busy machine, BLAS threads that wait for each other slow small products forty-fold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def reference():
    """Return the directory of public models and data."""
    if not REFERENCE.is_dir():
        pytest.skip("../shared/reference is absent")
    return REFERENCE


@pytest.fixture(scope="session")
def values(reference):
    """Return the independently computed values, by id."""
    return {entry["id"]: entry for entry in json.loads((reference / "values.json").read_text())}
