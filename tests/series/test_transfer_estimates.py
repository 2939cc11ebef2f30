import math
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.time_series import apply_ar_filter, simulate_one_way

import markovdce as md
from markovdce.series._estimators import binning, contingency

X = np.array([0, 0, 0, 1, 0, 1, 1, 1] * 4 + [0])
Y = np.concatenate([[1], X[:-1]])


def estimate_entropy(data, source="x", target="y", **options):
    return md.series.transfer_entropy(data, source=source, target=target, **{"surrogates": 0, "base": 2} | options)


def iter_windows(trials, history=1, source_history=1, given_history=1, future=1, delay=1, lag=1):
    """Yield (future, source history, conditioning history) at each time of each trial, conditioning on z."""
    for trial in trials:
        for now in range(len(trial["x"])):
            times = [
                ("y", [now + lag + k * delay for k in range(future)]),
                ("x", [now - k * delay for k in range(source_history)]),
                ("y", [now - k * delay for k in range(history)]),
                ("z", [now - k * delay for k in range(given_history)]),
            ]
            if all(0 <= time < len(trial["x"]) for _, indices in times for time in indices):
                predicted, source, past, condition = (tuple(trial[name][indices]) for name, indices in times)
                yield predicted, source, past + condition


def compute_expected_information(weights):
    """Return I(future; source | condition) in bits by its definition, from a weight for each window."""
    marginals = {axes: Counter() for axes in ((2,), (0, 2), (1, 2))}
    for window, weight in weights.items():
        for axes, marginal in marginals.items():
            marginal[tuple(window[part] for part in axes)] += weight
    condition, futures, sources = marginals.values()
    terms = (w * math.log2(w * condition[c,] / futures[a, c] / sources[b, c]) for (a, b, c), w in weights.items())
    return sum(terms) / sum(weights.values())


SMALL_INTEGERS = st.integers(1, 3)


@given(
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    st.sampled_from([1, 2, 5, -14]),
    st.integers(2, 9),
)
def test_transfer_entropy_matches_definition_for_any_embedding(
    history, source_history, given_history, future, delay, lag, symbols
):
    options = {key: value for key, value in locals().items() if key != "symbols"}
    rng = np.random.default_rng(symbols)
    trials = [dict(zip("xyz", rng.integers([[symbols], [2], [3]], size=(3, n)), strict=True)) for n in (150, 4, 60)]
    counts = Counter(iter_windows(trials, **options))
    result = estimate_entropy(trials, given="z", **options)
    assert result.value == pytest.approx(compute_expected_information(counts), abs=1e-12)
    assert result.samples == counts.total()


def test_transfer_entropy_operator_uses_stationary_distribution():
    rng = np.random.default_rng(0)
    trials = [dict(zip("xyz", rng.integers([[2], [2], [1]], size=(3, 12)), strict=True)) for _ in range(30)]
    paths = [list(iter_windows([trial])) for trial in trials]
    states = sorted({window for path in paths for window in path})
    steps = np.zeros((len(states), len(states)))
    for path in paths:
        np.add.at(steps, ([*map(states.index, path[:-1])], [*map(states.index, path[1:])]), 1)
    distribution = np.linalg.matrix_power(steps / steps.sum(axis=1, keepdims=True), 500)[0]
    result = estimate_entropy(trials, estimator="operator")
    assert result.value == pytest.approx(
        compute_expected_information(dict(zip(states, distribution, strict=True))), abs=1e-12
    )
    assert abs(result.value - estimate_entropy(trials).value) > 1e-5 and result.settings["trimmed"] == 0


@pytest.mark.parametrize("labels", [(0, 1), (-3, 7), (0.2, 0.9), ("off", "on"), (False, True), (0, 10**9)])
@pytest.mark.parametrize("estimator", ["frequency", "operator"])
def test_transfer_entropy_of_copy_is_one_bit_for_any_labels(labels, estimator):
    data = {"x": np.array(labels)[X], "y": np.array(labels)[Y]}
    assert estimate_entropy(data, estimator=estimator).value == pytest.approx(
        1, abs=1e-12 if estimator == "frequency" else 0.01
    )
    if estimator == "frequency":
        assert estimate_entropy(data, "y", "x").value == 0


def test_transfer_entropy_memory_scales_with_sample_count():
    data = dict(zip("xy", np.random.default_rng(0).integers(2, size=(2, 1000)) * 10**9, strict=True))
    estimate_entropy(data, surrogates=3)
    tracemalloc.start()
    result = estimate_entropy(data, history=20, surrogates=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21 and "too sparse" in result.notes[0]


def test_transfer_entropy_treats_missing_value_as_trial_boundary():
    data = pd.DataFrame(np.random.default_rng(0).integers(3, size=(200, 2)), columns=[*"xy"], dtype=float)
    with_missing, separated = data.copy(), estimate_entropy([data[:80], data[81:]], history=2)
    with_missing.iloc[80] = np.nan
    numbered = data.assign(repetition=np.arange(200) > 80).drop(80)
    for equivalent in with_missing, numbered, numbered.assign(time=numbered.index).sample(frac=1, random_state=0):
        result = estimate_entropy(equivalent, history=2)
        assert (result.value, result.samples) == (pytest.approx(separated.value, abs=1e-14), 195)


@pytest.mark.parametrize("estimator", ["frequency", "operator"])
@pytest.mark.parametrize("direction", ["xy", "yx"])
def test_transfer_entropy_is_zero_for_constant_column(direction, estimator):
    data = {"x": np.full(200, 2.5), "y": np.random.default_rng(0).normal(size=200)}
    result = estimate_entropy(data, *direction, surrogates=19, estimator=estimator)
    assert (repr(result.value), result.p_value, result.bias) == ("0.0", 1, 0)


@pytest.mark.parametrize(
    ("options", "symbols"),
    [
        ({"bins": 4, "binning": "width"}, lambda v: np.minimum(4 * (v - v.min()) // np.ptp(v), 3)),
        ({"bins": 5}, lambda v: pd.qcut(v, 5, labels=False)),
        ({}, lambda v: pd.qcut(v, 4, labels=False)),  # ⌊400^(1/4)⌋
        ({"bins": {"x": [-1, 0.5], "y": [-1, 0.5]}}, lambda v: np.digitize(v, [-1, 0.5])),
    ],
)
def test_transfer_entropy_matches_explicit_binning(options, symbols):
    data = simulate_one_way(np.random.default_rng(0), 400)
    expected = estimate_entropy({name: symbols(values) for name, values in data.items()}).value
    assert estimate_entropy(data, **options).value == pytest.approx(expected, abs=1e-13)


def test_transfer_entropy_averages_several_binnings():
    data = simulate_one_way(np.random.default_rng(0), 400)
    assert estimate_entropy(data, bins=[2, 5]).value == pytest.approx(
        np.mean([estimate_entropy(data, bins=n).value for n in (2, 5)])
    )


def test_transfer_entropy_assigns_equal_values_to_one_bin():
    rng = np.random.default_rng(0)
    rain = rng.exponential(size=2000) * (rng.random(2000) < 0.2)
    result = estimate_entropy({"x": rain, "y": np.roll(rain, 1) > 0}, bins=4)
    rain_fraction = np.mean(rain > 0)
    assert result.value == pytest.approx(
        -rain_fraction * math.log2(rain_fraction) - (1 - rain_fraction) * math.log2(1 - rain_fraction), abs=2e-3
    )


def test_transfer_entropy_peaks_at_coupling_lag():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    result = [estimate_entropy({"x": x, "y": np.roll(x, 3) + noise / 2}, lag=lag, surrogates=99) for lag in range(1, 6)]
    assert np.argmax([estimate.value for estimate in result]) == 2 and result[2].p_value == 0.01


def test_transfer_entropy_notes_trend():
    data = simulate_one_way(np.random.default_rng(0), 2000)
    assert not estimate_entropy(data).notes
    assert "trend" in estimate_entropy(data | {"y": data["y"] + np.arange(2000) / 100}).notes[0]


def test_network_uses_dates_as_index():
    data = pd.DataFrame({"x": X, "y": Y, "day": pd.date_range("2020-01-01", periods=len(X))})
    assert len(md.series.network(data)) == len(md.series.network(data.rename(columns={"day": "Date"}).astype(str))) == 2
    assert "unevenly" in estimate_entropy(data.drop(9)).notes[0]


@pytest.mark.parametrize(("symbols", "history", "row_count"), [(2, 1, 3000), (7, 2, 3000), (11, 4, 270_000)])
def test_transfer_entropy_numba_and_numpy_counting_agree(monkeypatch, symbols, history, row_count):
    x, y = np.random.default_rng(0).integers(symbols, size=(2, row_count))
    options, result = {"history": history, "source_history": 1, "surrogates": 4 * (row_count < 10**4)}, []
    for compiling in False, True:
        monkeypatch.setattr(contingency, "_should_compile", lambda _, use_numba=compiling: use_numba)
        monkeypatch.setattr(binning, "JIT_MIN_ROWS", 0 if compiling else row_count)
        result.append(estimate_entropy({"x": x, "y": y}, **options))
    assert result[0] == result[1]
    windows = np.column_stack([y[history:], x[history - 1 : -1], *(y[k : k - history] for k in range(history))])
    weights = pd.DataFrame(windows).value_counts()
    entropies = [
        (lambda n: -(n * np.log2(n)).sum())(weights.groupby(level=[*levels, *range(2, 2 + history)]).sum())
        for levels in ([0], [1], [0, 1], [])
    ]
    assert result[0].value == pytest.approx(
        (entropies[0] + entropies[1] - entropies[2] - entropies[3]) / len(windows), abs=1e-11
    )


def test_transfer_entropy_matches_santa_fe_reference_values(reference, values):
    edges = {"heart": [70.005, 75.005, 80.005], "breath": [2500.5, 5500.5, 8500.5]}
    entries = [entry for name, entry in values.items() if name.startswith("santafe") and ".te." in name]
    names = ["heart", "breath", "oxygen"]
    files = {file: md.read_series(reference / file, names=names) for file in {entry["file"] for entry in entries}}
    assert len(entries) == 12
    for entry in entries:
        *_, direction, k, m = entry["id"].split(".")
        options = {"history": int(k[1]), "source_history": int(m[1]), "bins": edges}
        result = estimate_entropy(files[entry["file"]], *direction.split("_to_"), **options)
        assert (result.value, result.samples) == (pytest.approx(entry["value"], abs=1e-12), entry["n_windows"])


def test_predictive_asymmetry_sums_positive_and_negative_lags():
    data, options = simulate_one_way(np.random.default_rng(0), 500), {"source": "x", "target": "y", "base": 2}
    for estimator in "frequency", "operator":
        steps = [
            np.subtract(*(estimate_entropy(data, lag=s * k, estimator=estimator).value for s in (1, -1)))
            for k in (1, 2, 4)
        ]
        result = md.series.predictive_asymmetry(data, lags=[-4, -2, -1, 0, 1, 2, 4], estimator=estimator, **options)
        assert result.to_dict() == pytest.approx(dict(zip((1, 2, 4), np.cumsum(steps), strict=True)))
    with pytest.warns(md.Note, match="lag 1 "):
        assert md.series.predictive_asymmetry(data, lags=3, history=2, **options).index.tolist() == [2, 3]
    with pytest.raises(md.InputError, match="both signs"):
        md.series.predictive_asymmetry(data, lags=[-1, 1, 2], **options)


def test_predictive_asymmetry_approaches_gaussian_value():
    """For x' = x/2 + e and y' = x/2 + y/2 + e, the exact sums to lag 5 are 0.432 and −0.456 bits."""
    drive, noise = np.random.default_rng(0).normal(size=(2, 400_000))
    x = apply_ar_filter(drive, 0.5)
    data = {"x": x, "y": apply_ar_filter(np.roll(x, 1) / 2 + noise, 0.5)}
    for source, target, exact in ("x", "y", 0.434452 - 0.002338), ("y", "x", -0.455945):
        result = md.series.predictive_asymmetry(data, source=source, target=target, lags=5, base=2)
        assert result[5] == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "X"}, "Did you mean 'x'"),
        ({"source": "y"}, "named twice"),
        ({"lag": 0}, "`lag` must be a non-zero integer, got 0"),
        ({"history": 0}, "history"),
        ({"history": 10**9}, "long enough"),
        ({"history": 2, "lag": -1}, "forced to 0"),
        ({"bins": 1}, "bins"),
        ({"bins": {"x": [2, 1]}}, "increase"),
        ({"binning": "equal"}, "quantile"),
        ({"estimator": "kernel"}, "operator"),
        ({"surrogates": 10**15}, "memory"),
        ({"surrogates": 9, "n_jobs": 0}, "n_jobs"),
    ],
)
def test_transfer_entropy_rejects_invalid_options(options, message):
    with pytest.raises(md.Error, match=message):
        estimate_entropy({"x": X, "y": Y}, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("file.csv", "read_series"),
        ({"x": X, "y": Y[1:]}, "one length"),
        ([{"x": X, "y": Y}, {"x": X}], "Trial 1"),
        ({"x": np.where(X, np.inf, 0), "y": Y}, "Row 3 .* infinite"),
        ({"x": X * np.nan, "y": Y}, "no values"),
        ({"x": [f"{value:.2f} mm" for value in np.linspace(0, 1, 33)], "y": Y}, "without units"),
        ({"x": X, "y": Y, "time": np.arange(33) % 11}, "repetition"),
    ],
)
def test_transfer_entropy_rejects_invalid_data(data, message):
    with pytest.raises(md.InputError, match=message):
        estimate_entropy(data)


DAYS = pd.date_range("2020-01-01", periods=200)


def make_delayed_copy():
    x = np.random.default_rng(0).integers(2, size=len(DAYS))
    return pd.DataFrame({"x": x, "y": np.roll(x, 1)})


@pytest.mark.parametrize("dates", [DAYS.astype(str), DAYS.date])
def test_network_sorts_rows_by_text_or_object_dates(dates):
    newest_first = make_delayed_copy().assign(day=dates)[::-1]
    pd.testing.assert_frame_equal(md.series.network(newest_first), md.series.network(make_delayed_copy()))


def test_row_counter_is_variable_only_if_requested():
    data = make_delayed_copy().assign(t=np.arange(len(DAYS)) / 4)
    assert set(md.series.network(data)["source"]) == {"x", "y"}
    assert md.series.transfer_entropy(data, source="x", target="y", given="t").settings["given"] == ("t",)
    temperatures = np.random.default_rng(0).integers(50, size=len(DAYS))
    assert "t" in set(md.series.network(make_delayed_copy().assign(t=temperatures))["source"])


@pytest.mark.parametrize("name", ["repetition", "trial", "Trial_ID"])
@pytest.mark.parametrize("timed", [False, True])
def test_transfer_entropy_separates_trials_with_reused_numbers(name, timed):
    rows = np.arange(len(DAYS))
    data = make_delayed_copy().assign(**{name: rows // 20 % 5}, **({"time": rows % 20} if timed else {}))
    assert md.series.transfer_entropy(data, source="x", target="y").samples == 10 * 19
    interleaved = make_delayed_copy().assign(**{name: rows % 5}, **({"time": rows // 5} if timed else {}))
    assert md.series.transfer_entropy(interleaved, source="x", target="y").samples == 5 * 39
