import json
import os
import signal
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from support.systems import make_binary_chain

import markovdce as md
from markovdce._cli import main
from markovdce._sweep import run

GRID = {"d": [0.2, 0.9], "g": [0, 0.5, 1]}
CIRCUIT = Path(__file__).parents[2] / "examples" / "gene_circuit.bnet"


def test_sweep_point_equals_effects_table():
    table = md.sweep(make_binary_chain, GRID, ["transfer_entropy", "liang_kleeman_flow"], [1, (1, 2)])
    assert len(table) == 6 * 8 and table.failure.isna().all()
    point = table[(table.d == 0.9) & (table.g == 0.5)].drop(columns=["d", "g", "failure"]).reset_index(drop=True)
    pd.testing.assert_frame_equal(
        point, md.effects(make_binary_chain(0.9, 0.5), ["transfer_entropy", "liang_kleeman_flow"], [1, (1, 2)])
    )


def test_sweep_records_failed_points():
    table = md.sweep(lambda d: make_binary_chain(d, 0.5 / d), {"d": [0, 0.5, 1]}, source="y")
    assert table.value.isna().tolist() == [True, False, True]
    assert "ZeroDivisionError" in table.failure[0] and "2 closed classes" in table.failure[2]


def test_sweep_resumes_after_interrupt(tmp_path):
    calls, options = [], {"quantifiers": ["liang_kleeman_flow"], "horizons": [1, (1, 2)]}

    def build_chain(d, g):
        calls.append((d, g))
        if len(calls) == 5:
            raise KeyboardInterrupt
        return make_binary_chain(d, g)

    with pytest.raises(KeyboardInterrupt):
        md.sweep(build_chain, GRID, output=tmp_path / "s.csv", **options)
    assert len(pd.read_csv(tmp_path / "s.csv")) == 4 * 4
    table = md.sweep(build_chain, GRID, output=tmp_path / "s.csv", **options)
    assert len(calls) == 5 + 4 + 2  # four saved points are verified, and two remained
    pd.testing.assert_frame_equal(table, md.sweep(make_binary_chain, GRID, **options), check_exact=True)


def test_sweep_rejects_mismatched_checkpoint(tmp_path):
    md.sweep(make_binary_chain, GRID, output=(path := tmp_path / "s.csv"))
    original_text = path.read_text()
    for build_chain, grid, base in [
        (make_binary_chain, GRID, 2),
        (make_binary_chain, {"d": [0.2], "g": [0]}, 2.5),
        (lambda d, g: make_binary_chain(d / 2, g), GRID, 2.718281828459045),
    ]:
        with pytest.raises(md.InputError, match="was not modified"):
            md.sweep(build_chain, grid, base=base, output=path)
    assert path.read_text() == original_text


def test_sweep_parallel_result_equals_serial():
    def build_chain(d, g):
        return md.MarkovChain.from_mechanisms(
            {"x": 2, "y": 2}, {"x": (["y"], [[g, 1 - g], [0.5, 0.5]]), "y": ([], [d, 1 - d])}
        )

    pd.testing.assert_frame_equal(md.sweep(build_chain, GRID, n_jobs=2), md.sweep(build_chain, GRID), check_exact=True)


def test_sweep_on_dask_recovers_from_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    grid, parent_pid, marker = {"p": [k / 50 for k in range(1, 41)]}, os.getpid(), tmp_path / "killed"

    def build_chain(p):
        if os.getpid() != parent_pid:
            time.sleep(0.02)
            if p == 0.4 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return md.MarkovChain.from_mechanisms(
            {"x": 2, "y": 2}, {"x": (["y"], [[p, 1 - p], [0.5, 0.5]]), "y": ([], [0.5, 0.5])}
        )

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        with distributed.Client(cluster), joblib.parallel_config(backend="dask"):
            table = md.sweep(build_chain, grid)
        command = ["sweep", str(CIRCUIT), "--over", "noise=0.01:0.1:4", "--format", "json"]
        remote = CliRunner().invoke(main, [*command, "--scheduler", cluster.scheduler_address], catch_exceptions=False)
    assert marker.exists()
    pd.testing.assert_frame_equal(table, md.sweep(build_chain, grid), check_exact=True)
    expected = md.sweep(lambda noise: md.load(CIRCUIT, noise=noise), {"noise": [0.01, 0.04, 0.07, 0.1]})
    assert [row["value"] for row in json.loads(remote.stdout)] == pytest.approx(expected.value.tolist(), abs=1e-13)


def test_sweep_passes_method_to_each_point():
    model = md.SDE(drift={"x": "-x + c*y", "y": "-y"}, diffusion={"x": "1", "y": "1"}, parameters={"c": 1})
    closed_form, grid = (
        md.sweep(model, {"c": [0.5, 1]}, source="y", method=method, tolerance=1e-2) for method in ("auto", "grid")
    )
    assert (set(closed_form.method), set(grid.method)) == ({"gaussian"}, {"grid"})
    assert grid.value.tolist() == pytest.approx(closed_form.value.tolist(), rel=1e-2)
    with pytest.raises(md.InputError, match="Unknown method"):
        md.sweep(model, {"c": [1]}, method="fast")


def test_sweep_resumes_checkpoint_of_version_0_1(tmp_path):
    expected = md.sweep(make_binary_chain, GRID, output=(path := tmp_path / "s.csv"))
    expected_text = path.read_text()
    released = pd.read_csv(path, dtype=str).drop(columns=["method", "fingerprint"])[:8]
    released.to_csv(path, index=False)
    pd.testing.assert_frame_equal(md.sweep(make_binary_chain, GRID, output=path), expected)
    assert path.read_text() == expected_text
    released.to_csv(path, index=False)
    with pytest.raises(md.InputError, match=r"at the point \{'d': 0\.2, 'g': 0\.5\}"):
        md.sweep(lambda d, g: make_binary_chain(d, g**2), GRID, output=path)


def make_coupled_sde(coupling):
    return md.SDE(drift={"x": f"-x + {coupling}", "y": "-y"}, diffusion={"x": "1", "y": "1"}, parameters={"c": 1})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (make_coupled_sde("c*y"), make_coupled_sde("c^2*y")),
        (lambda c: make_coupled_sde(f"{c}*y"), lambda c: make_coupled_sde(f"{c**2}*y")),
        (lambda c: make_binary_chain(0.5, c), lambda c: make_binary_chain(0.5, c**2)),
    ],
)
def test_sweep_rejects_model_that_differs_at_one_point(tmp_path, monkeypatch, before, after):
    grid, path, systems = {"c": [0, 0.5, 1]}, tmp_path / "s.csv", []
    expected = md.sweep(before, grid, output=path)
    with pytest.raises(md.InputError, match=r"at the point \{'c': 0\.5\}, so it was not modified"):
        md.sweep(after, grid, output=path)
    compute_rows = run.compute_effect_rows
    monkeypatch.setattr(
        run, "compute_effect_rows", lambda s, **options: systems.append(s) or compute_rows(s, **options)
    )
    pd.testing.assert_frame_equal(md.sweep(before, grid, output=path), expected)
    assert len(systems) == 1  # only the point with the largest effects is recomputed


def test_sweep_on_multiprocessing_backend_equals_serial():
    with joblib.parallel_config(backend="multiprocessing"):
        table = md.sweep(lambda d: md.MarkovChain(np.full((4, 4), d), {"x": 2, "y": 2}), {"d": [0.25, 1]}, n_jobs=2)
    assert table.value[:2].tolist() == pytest.approx([0, 0]) and table.failure.notna().tolist() == [False, False, True]


@pytest.mark.parametrize("error_type", [SyntaxError, ImportError, NameError, AttributeError])
def test_sweep_propagates_programming_errors(error_type):
    def build_chain(d):
        raise error_type

    with pytest.raises(error_type):
        md.sweep(build_chain, {"d": [0.5]})
