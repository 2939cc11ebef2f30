"""The search over delays, and the columns of a network (small samples of the runs in tests/benchmarks)."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import networks
from support.time_series import apply_ar_filter, simulate_common_driver, simulate_independent

import markovdce as md
from markovdce.series._significance.empirical_likelihood import compute_likelihood_ratio

METHODS = ["transfer_entropy", "granger_causality", "liang_kleeman_flow"]
FORWARD = {"source": "x", "target": "y"}


def get_delays(table, column="significant"):
    return {(row.source, row.target): row.lag for row in table[table[column]].itertuples()}


@pytest.mark.parametrize(("method", "nonlinear"), [(METHODS[0], True), (METHODS[1], False), (METHODS[2], False)])
def test_network_finds_links_and_delays_of_random_network(method, nonlinear):
    data, expected = networks.simulate_random_network(np.random.default_rng(1), 8, 500, nonlinear)
    delays = get_delays(md.series.network(data, method))
    assert delays.items() >= expected.items() and len(delays) <= len(expected) + 1


def test_network_finds_links_between_sparse_spike_trains():
    data, expected = networks.simulate_spike_trains(np.random.default_rng([4, 1002]))
    table = md.series.network(data)
    assert get_delays(table) == expected and table["p_value"][table["significant"]].max() < 1e-3


def test_network_finds_exact_links_of_deterministic_maps():
    data, expected = networks.simulate_henon_chain(np.random.default_rng(0), 4, 500)
    assert get_delays(md.series.network(data)) == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("delay", [1, 20, 37])
def test_network_confirms_one_way_link_at_its_delay(method, delay):
    table = md.series.network(networks.simulate_delayed_link(np.random.default_rng(delay), delay), method)
    assert get_delays(table, "confirmed") == {("x", "y"): delay}
    assert md.series.network_graph(table).edges["x", "y"]["lag"] == delay


@pytest.mark.parametrize(
    "respond",
    [
        lambda x, noise: x**2 + noise,
        lambda x, noise: np.exp(x / 2) * noise,
        lambda x, noise: pd.cut(abs(x) + noise / 4, [-9, 0.4, 1, 9], labels=list("bca")),
    ],
    ids=["even function", "size of the noise", "categorical target"],
)
def test_network_finds_link_without_linear_correlation(respond):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    assert get_delays(md.series.network({"x": x, "y": respond(np.roll(x, 4), noise)})) == {("x", "y"): 4}


def test_network_finds_source_that_acts_only_through_interaction():
    x = np.random.default_rng(0).integers(2, size=600)
    assert get_delays(md.series.network({"x": x, "y": np.cumsum(np.roll(x, 3)) % 2})) == {("x", "y"): 3}


@pytest.mark.parametrize("memory", [0.9, 1.0])
def test_network_p_values_allow_for_search(memory):
    rngs = map(np.random.default_rng, range(40))
    p_values = np.concatenate([md.series.network(simulate_independent(rng, 300, [memory]))["p_value"] for rng in rngs])
    assert (p_values <= 0.1).sum() <= stats.binom.ppf(0.99, 80, 0.1)


def test_network_tolerates_scattered_missing_values():
    rng = np.random.default_rng(2)
    data, expected = networks.simulate_random_network(rng, 6, 1000)
    assert get_delays(md.series.network(data.mask(rng.random(data.shape) < 0.05)), "confirmed") == expected


@pytest.mark.parametrize("options", [{"lag": 1}, {"history": 1}, {"max_lag": 3}])
def test_network_options_limit_search(options):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    assert not get_delays(md.series.network({"x": x, "y": np.roll(x, 5) + noise}, **options))


@pytest.mark.parametrize("method", METHODS)
def test_network_conditions_on_given(method):
    data = simulate_common_driver(np.random.default_rng(1), 1000)
    table = md.series.network(data, method, direct=False, given="z")
    assert set(table["source"]) == {"x", "y"} and not table["significant"].any()
    assert ("x", "y") in get_delays(md.series.network(data, method, direct=False))


@pytest.mark.parametrize("name", networks.MEASUREMENT_EFFECTS)
def test_network_does_not_confirm_measurement_effect(name):
    table = md.series.network(
        networks.MEASUREMENT_EFFECTS[name](np.random.default_rng(0)), "granger_causality", order=2
    )
    assert table["significant"].all() and not table["confirmed"][1]
    assert table["confirmed"][0] == ("reverse" in name)


@pytest.mark.parametrize(
    ("method", "coupling", "delays"), [(METHODS[0], -0.3, (1, 1)), (METHODS[1], 0.2, (1, 1)), (METHODS[0], 0.3, (2, 5))]
)
def test_network_confirms_both_directions_of_feedback(method, coupling, delays):
    table = md.series.network(networks.simulate_feedback(np.random.default_rng(0), coupling, delays), method)
    assert get_delays(table, "confirmed") == {("x", "y"): delays[0], ("y", "x"): delays[1]}


@pytest.mark.parametrize("effect", ["rotation", "noise on an oscillator", "mixing of a link"])
def test_network_does_not_confirm_apparent_feedback(effect):
    """Each effect is rejected by a different one of the three tests of feedback."""
    rng = np.random.default_rng(0)
    if effect == "rotation":
        x, y = (apply_ar_filter(rng.normal(size=20_000), memory) for memory in (0.9, 0.2))
        data = {"x": x + 0.3 * y, "y": y - 0.3 * x}
    else:
        data = networks.simulate_feedback(rng, 0, memory=(0, -0.9) if "noise" in effect else (0.9,), row_count=50_000)
        data["x"] += rng.normal(size=50_000) if "noise" in effect else 0.3 * data["y"]
    table = md.series.network(data, "granger_causality")
    assert table["significant"].all() and not table["confirmed"][1]


def test_network_does_not_report_indirect_links_between_phase_oscillators():
    data, expected = networks.simulate_kuramoto(np.random.default_rng([5, 3]))
    assert get_delays(md.series.network(data)).keys() == expected.keys()


@pytest.mark.parametrize("options", [{}, {"lag": 1}, {"method": "granger_causality"}])
def test_network_marks_instantaneous_dependence(options):
    rng = np.random.default_rng(0)
    data = networks.simulate_mixing(rng, 500)
    table = md.series.network(data | {"z": np.roll(data["x"], 1) + rng.normal(size=500)}, **options)
    assert set(get_delays(table, "instantaneous")) == {("x", "y"), ("y", "x")}


def test_transfer_entropy_source_lag_equals_shifted_source():
    data = networks.simulate_delayed_link(np.random.default_rng(0), 6, 500)
    delayed = md.series.transfer_entropy(data, **FORWARD, source_lag=6, bins={"x": [0], "y": [0]})
    shifted = md.series.transfer_entropy(
        {"x": data["x"][:-5], "y": data["y"][5:]}, **FORWARD, bins={"x": [0], "y": [0]}
    )
    assert (delayed.value, delayed.samples) == (pytest.approx(shifted.value), shifted.samples)
    searched = md.series.transfer_entropy(data, **FORWARD, source_lag="auto", bins={"x": [0], "y": [0]})
    assert (searched.settings["source_lag"], searched.value, searched.p_value) == (6, delayed.value, 0.005)


def test_transfer_entropy_has_power_at_long_lag():
    data_sets = (networks.simulate_delayed_link(np.random.default_rng(seed), 20, coupling=0.6) for seed in range(5))
    assert all(md.series.transfer_entropy(data, **FORWARD, lag=20).p_value <= 0.05 for data in data_sets)


def test_estimate_var_keeps_long_lag_of_sparse_network():
    noise = np.random.default_rng(0).normal(size=(10, 600))
    noise[1] += 0.4 * np.roll(apply_ar_filter(noise[0], 0.5), 5)
    assert len(md.estimate_var(dict(zip("abcdefghij", apply_ar_filter(noise, 0.5), strict=True))).coefficients) == 5


def test_likelihood_ratio_equals_binomial_deviance():
    outcomes = np.arange(1000) < 35
    deviance = 2000 * stats.entropy([0.035, 0.965], [0.02, 0.98])
    assert compute_likelihood_ratio(outcomes[None] - 0.02) == pytest.approx(deviance, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lag": 0}, "max_lag"),
        ({"max_lag": 10**9}, "only 100 rows"),
        ({"max_lag": 3, "lag": 2}, "`lag` fixes"),
        ({"method": "granger_causality", "max_lag": 3, "order": 2}, "`order` is fixed"),
        ({"given": "x"}, "fewer than two"),
        ({"covariates": ["x"]}, "`given`"),
    ],
)
def test_network_rejects_invalid_search_options(options, message):
    with pytest.raises(md.InputError, match=message):
        md.series.network(simulate_independent(np.random.default_rng(0), 100), **options)
