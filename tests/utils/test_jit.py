import runpy

import pytest

from markovdce._utils.jit import compile_kernel


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_compile_kernel_rebuilds_emptied_cache_file(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    (source := tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x\n")

    def run_kernel():
        kernel = compile_kernel(runpy.run_path(str(source), run_name="__main__")["double"])
        assert kernel(21) == 42
        return sum(kernel.stats.cache_hits.values())

    assert run_kernel() == 0
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(b"")
    assert (run_kernel(), run_kernel()) == (0, 1)
