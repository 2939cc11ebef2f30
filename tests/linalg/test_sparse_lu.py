import re
from pathlib import Path

import pytest
from scipy import sparse

import markovdce as md
from markovdce._linalg.sparse_lu import factorize_lu


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        SystemError("gstrf was called with invalid arguments"),
        RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc()"),
    ],
)
def test_factorize_lu_converts_allocation_failures(monkeypatch, error):
    def raise_error(matrix):
        raise error

    monkeypatch.setattr("scipy.sparse.linalg.splu", raise_error)
    with pytest.raises(md.TooLarge, match=r"The task needs more memory.*The hint"):
        factorize_lu(sparse.eye_array(3), 0, "The task", "The hint")


def test_factorize_lu_does_not_report_singularity_as_lack_of_memory():
    with pytest.raises(md.NotConverged, match="singular"):
        factorize_lu(sparse.csc_array([[1.0, 1], [1, 1]]), 0, "The task")


def test_only_the_guarded_helper_calls_superlu():
    sources = Path(md.__file__).parent.rglob("*.py")
    callers = [path.name for path in sources if re.search(r"import .*\b(spi?lu|spsolve)\b", path.read_text("utf-8"))]
    assert callers == ["sparse_lu.py"]
