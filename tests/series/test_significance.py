"""Significance tests (small samples of the calibration in tests/benchmarks) and networks."""

from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import time_series
from support.systems import make_binary_chain

import markovdce as md
from markovdce.series import _transfer_entropy

FORWARD, REVERSE = {"source": "x", "target": "y"}, {"source": "y", "target": "x"}
RUN_COUNT = 60


def compute_p_values(simulate, options):
    """Return the p-values of each run under each null model, and their maximum."""
    result = [
        md.series.transfer_entropy(simulate(np.random.default_rng(run), 500), **options) for run in range(RUN_COUNT)
    ]
    return pd.DataFrame([estimate.settings["nulls"] | {"both": estimate.p_value} for estimate in result])


@pytest.mark.parametrize(
    ("simulate", "options", "invalid_null"),
    [
        (time_series.simulate_independent, FORWARD | {"bins": 2}, None),
        (time_series.simulate_independent, FORWARD | {"bins": 12}, None),
        (partial(time_series.simulate_one_way, memory=(1.8, -0.9)), REVERSE, "shift"),
        (time_series.simulate_refractory, REVERSE, "shift"),
        (time_series.simulate_stimulus_locked, FORWARD, "neighbours"),
        (time_series.simulate_relay, FORWARD | {"given": "z"}, None),
    ],
)
def test_transfer_entropy_controls_false_positive_rate(simulate, options, invalid_null):
    false_positives = (compute_p_values(simulate, options) <= 0.05).sum()
    assert false_positives["both"] <= stats.binom.ppf(0.99, RUN_COUNT, 0.05)
    assert invalid_null is None or false_positives[invalid_null] > RUN_COUNT / 2


def test_transfer_entropy_detects_true_link():
    assert (
        compute_p_values(partial(time_series.simulate_one_way, coupling=0.4, memory=(0.5,)), FORWARD)["both"] <= 0.05
    ).mean() > 0.9


@pytest.mark.parametrize("surrogates", [1, 19, 199])
def test_transfer_entropy_minimum_p_value_is_positive(surrogates):
    x = np.random.default_rng(0).normal(size=500)
    result = md.series.transfer_entropy({"x": x, "y": np.roll(x, 1)}, **FORWARD, surrogates=surrogates)
    assert result.p_value == 1 / (surrogates + 1)


def test_transfer_entropy_bias_matches_chi_square_mean():
    x, y = np.random.default_rng(0).integers(4, size=(2, 5000))
    result = md.series.transfer_entropy({"x": x, "y": y}, **FORWARD)
    assert result.bias == pytest.approx(4 * 3 * 3 / (2 * 4999), rel=0.06)
    assert result.corrected == result.value - result.bias


def test_transfer_entropy_corrected_converges_to_exact_value():
    """X depends on the previous y, and y is autocorrelated, so the longer past of x is informative."""
    chain = make_binary_chain(0.1, 0.8)
    exact = md.transfer_entropy(chain, source="y", target="x").value
    short, long = (md.series.transfer_entropy(chain.simulate(n), **REVERSE, surrogates=19) for n in (1000, 100_000))
    assert long.bias < short.bias / 20 and long.corrected == pytest.approx(exact, rel=0.02)


def test_transfer_entropy_is_independent_of_column_names():
    data = time_series.simulate_one_way(np.random.default_rng(0), 500)
    result = md.series.transfer_entropy(data, **REVERSE)
    renamed = md.series.transfer_entropy({"b": data["y"], "a": data["x"]}, source="b", target="a")
    assert (renamed.p_value, renamed.bias) == (result.p_value, result.bias)


def test_transfer_entropy_notes_too_few_trials():
    data = time_series.simulate_one_way(np.random.default_rng(0), 900) | {"repetition": np.arange(900) // 300}
    assert "stimulus" in md.series.transfer_entropy(data, **FORWARD).notes[0]


def simulate_copy_chain(variable_count, row_count, seed=0):
    """Simulate a chain of binary series in which each copies its predecessor with probability 0.5."""
    rng = np.random.default_rng(seed)
    values = rng.integers(2, size=(variable_count, row_count))
    for row in range(1, variable_count):
        values[row] = np.where(rng.random(row_count) < 0.5, np.roll(values[row - 1], 1), values[row])
    return {f"x{row}": series for row, series in enumerate(values)}


def get_edges(table):
    return set(md.series.network_graph(table).edges)


@pytest.mark.parametrize("method", ["transfer_entropy", "granger_causality", "liang_kleeman_flow"])
@pytest.mark.parametrize(
    ("simulate", "true_links"),
    [(time_series.simulate_relay, {"xz", "zy"}), (time_series.simulate_common_driver, {"zx", "zy"})],
)
def test_network_finds_direct_links(method, simulate, true_links):
    true_links, false_link_count = set(map(tuple, true_links)), 0
    for seed in range(6):
        data = simulate(np.random.default_rng(seed), 2000)
        table = md.series.network(data, method)
        assert list(table)[:5] == ["source", "target", "value", "p_value", "significant"] and len(table) == 6
        assert get_edges(table) >= true_links
        false_link_count += len(get_edges(table) - true_links)
    assert false_link_count <= 2  # of 24 absent links, at a false discovery rate of 5%
    assert get_edges(md.series.network(data, method, direct=False)) > true_links


def test_network_unconditioned_pairs_match_single_estimates():
    data = time_series.simulate_relay(np.random.default_rng(0), 400)
    table = md.series.network(data, direct=False, history=2, base=2)
    for row in table[~table["significant"] & (table["p_value"] > 0.05)].itertuples():
        single = md.series.transfer_entropy(data, source=row.source, target=row.target, history=2, base=2)
        assert (row.value, row.p_value) == (single.value, single.p_value)
    assert table["p_value"].max() > 0.05


def test_network_adds_surrogates_for_single_link():
    noise = np.random.default_rng(5).integers(2, size=(6, 400))
    table = md.series.network(
        simulate_copy_chain(2, 400) | {f"n{row}": series for row, series in enumerate(noise)}, surrogates=39
    )
    assert get_edges(table) == {("x0", "x1")} and table["p_value"].min() <= 0.05 / 56


def test_network_significance_matches_benjamini_hochberg():
    rng = np.random.default_rng(0)
    data = {name: series + 2 * rng.normal(size=600) for name, series in simulate_copy_chain(8, 600).items()}
    table = md.series.network(data, "granger_causality", alpha=0.6, order=1)
    assert table["significant"].tolist() == (stats.false_discovery_control(table["p_value"]) <= 0.6).tolist()
    assert 0 < table["significant"].sum() < (table["p_value"] <= 0.6).sum()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_surrogate_results_are_independent_of_n_jobs(monkeypatch, backend):
    monkeypatch.setattr(_transfer_entropy, "_TASK_WINDOWS", 20_000)
    data = time_series.simulate_relay(np.random.default_rng(0), 400)
    single, table = md.series.transfer_entropy(data, **REVERSE), md.series.network(data)
    with joblib.parallel_config(backend=backend):
        assert md.series.transfer_entropy(data, **REVERSE, n_jobs=2) == single
        pd.testing.assert_frame_equal(md.series.network(data, n_jobs=2), table, check_exact=True)
    assert md.series.transfer_entropy(data, **REVERSE, seed=1).bias != single.bias


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pearson"}, "method"),
        ({"order": 2}, "option 'order'"),
        ({"alpha": 5}, "alpha"),
        ({"surrogates": 0}, "direct"),
    ],
)
def test_network_rejects_invalid_options(options, message):
    with pytest.raises(md.InputError, match=message):
        md.series.network(simulate_copy_chain(3, 50), **options)


def test_transfer_entropy_aligns_trials_by_time():
    def simulate_unconnected(rng):
        time = np.arange(-rng.integers(5, 60), 40)
        x, y = rng.random((2, len(time))) < 0.05 + 0.6 * np.exp(-(((time - 10) / 5) ** 2))
        return {"time": time / 100, "x": x, "y": y}

    rng = np.random.default_rng(0)
    data_sets = ([simulate_unconnected(rng) for _ in range(30)] for _ in range(10))
    result = [md.series.transfer_entropy(trials, source="x", target="y").p_value for trials in data_sets]
    assert sum(p <= 0.05 for p in result) <= 2  # 10 if the trials are aligned at their first rows
