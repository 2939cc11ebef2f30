import os
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from scipy import stats

import markovdce as md
from markovdce._sweep.fingerprint import compute_fingerprint

EXAMPLES = Path(__file__).parents[2] / "examples"


def make_function_model(expression, rate=1.0, scale=1.0):
    settings = ModuleType("settings")
    settings.rate = rate
    function = eval(f"lambda x: {expression}", {"settings": settings, "rate": rate, "np": np})
    return md.Map({"x": function, "y": "x + e"}, noise={"e": stats.norm(0, scale)})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("x / 2",), ("x / 3",)),
        (("np.sin(x)",), ("np.cos(x)",)),
        (("rate * x", 0.5), ("rate * x", 0.6)),
        (("settings.rate * x", 0.5), ("settings.rate * x", 0.6)),
        (("x / 2", 1, 1), ("x / 2", 1, 2)),
    ],
)
def test_fingerprint_follows_code_references_and_noise(first, second):
    fingerprint = compute_fingerprint(make_function_model(*first))
    assert fingerprint is not None and fingerprint == compute_fingerprint(make_function_model(*first))
    assert fingerprint != compute_fingerprint(make_function_model(*second))


def test_fingerprint_of_opaque_object_is_none():
    assert compute_fingerprint({"lock": threading.Lock()}) is None


def test_fingerprint_is_equal_in_another_process():
    paths = [str(path) for path in sorted(EXAMPLES.iterdir()) if path.suffix in (".toml", ".bnet")]
    script = (
        "import sys, markovdce as md; from markovdce._sweep.fingerprint import compute_fingerprint;"
        "print(*(compute_fingerprint(md.load(path)) for path in sys.argv[1:]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", script, *paths], env=environment, cwd=EXAMPLES.parent)
    assert output.decode().split() == [compute_fingerprint(md.load(path)) for path in paths]
