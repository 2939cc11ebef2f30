"""Regressions, and chains and autoregressions fitted to data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.systems import make_binary_chain
from support.time_series import apply_ar_filter, simulate_relay

import markovdce as md
from markovdce.series._estimators import contingency


def fit_least_squares(trials, target, names, order):
    """Return the coefficients, the residual sum of squares and the design matrix of an ordinary least squares fit."""
    shifted = (
        pd.concat([trial[target], *(trial[names].shift(lag) for lag in range(1, order + 1))], axis=1)
        for trial in trials
    )
    table = pd.concat(pd.DataFrame(frame.to_numpy()) for frame in shifted).dropna().to_numpy()
    table = table - table.mean(axis=0)
    coefficients, (rss,), *_ = np.linalg.lstsq(table[:, 1:], table[:, 0])
    return coefficients, rss, table[:, 1:]


@pytest.mark.parametrize("integrations", [0, 2])  # twice integrated, the Gram matrix would lose all digits
@pytest.mark.parametrize("order", [1, 3])
def test_granger_causality_matches_two_regressions(order, integrations):
    data = pd.DataFrame(simulate_relay(np.random.default_rng(0), 3000))
    for _ in range(integrations):
        data = data.cumsum()
    trials = [data[:1000] + 1e3, data[1000:1002], data[1002:] + 1e3]
    _, full, design = fit_least_squares(trials, "y", [*"xyz"], order)
    restricted, residual_dof = fit_least_squares(trials, "y", [*"yz"], order)[1], len(design) - 3 * order - 1
    statistic = (restricted / full - 1) * residual_dof / order
    result = md.series.granger_causality(trials, source="x", target="y", given="z", order=order, covariates=False)
    assert result.samples == len(design)
    expected = np.log(restricted / full), statistic, stats.f.sf(statistic, order, residual_dof)
    assert (result.value, result.statistic, result.p_value) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("order", [1, 4])
def test_granger_causality_selects_order_by_bic(order):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    result = md.series.granger_causality({"x": x, "y": np.roll(x, order) / 2 + noise}, source="x", target="y")
    assert result.settings["order"] == order


def test_liang_kleeman_flow_matches_formula_for_three_variables():
    data, step = pd.DataFrame(simulate_relay(np.random.default_rng(0), 1000)), 0.25
    coefficients, rss, design = fit_least_squares([data], "y", [*"xyz"], 1)
    drift, covariance = (coefficients - [0, 1, 0]) / step, design.T @ design / len(design)
    flows, noise = drift * covariance[1] / covariance[1, 1], rss / len(design) / step
    standard_error = np.sqrt(np.linalg.inv(design.T @ design)[2, 2] * rss / len(design)) / step
    result = md.series.liang_kleeman_flow(data, source="z", target="y", step=step)
    assert result.value == pytest.approx(flows[2], rel=1e-10)
    assert result.standard_error == pytest.approx(abs(covariance[1, 2] / covariance[1, 1]) * standard_error, rel=1e-10)
    assert result.normalised == pytest.approx(flows[2] / (abs(flows).sum() + noise / 2 / covariance[1, 1]), rel=1e-10)


def test_linear_estimates_match_reference_values(reference, values):
    directory = reference / "series"
    sleep = md.read_series(directory / "SFI-heartRate_breathVol_bloodOx-extract.txt", names=["heart", "breath", "o2"])
    for source, target in ("heart", "breath"), ("breath", "heart"):
        result = md.series.granger_causality(sleep, source=source, target=target, order=1)
        value, test = (values[f"santafe.extract.{kind}.{source}_to_{target}"] for kind in ("granger", "granger_F"))
        expected = value["value"], test["value"], test["p_value"]
        assert (result.value, result.statistic, result.p_value) == pytest.approx(expected, rel=1e-9)
    with pytest.warns(md.Note, match="months"):
        nino = md.read_series(directory / "nino4.txt", missing=-99.99).to_numpy().ravel()
    dipole = md.read_series(directory / "dmi.csv", missing=-9999)["dmi"].to_numpy()
    spans = {
        1804: md.read_series(directory / "dmi_nino4.csv"),
        1810: {"dmi": dipole[: len(nino)], "nino4": nino},
    }
    for months, data in spans.items():
        for source, target in ("dmi", "nino4"), ("nino4", "dmi"):
            result = md.series.liang_kleeman_flow(data, source=source, target=target)
            entry = values[f"liang.n{months}.{source}_to_{target}"]
            assert (result.value, result.standard_error) == pytest.approx(
                (entry["value"], entry["standard_error"]), rel=1e-9
            )


@pytest.mark.parametrize("estimate", [md.series.granger_causality, md.series.liang_kleeman_flow])
def test_linear_estimates_handle_constant_and_collinear_columns(estimate):
    data = simulate_relay(np.random.default_rng(0), 300)
    for direction in "xy", "yx":
        result = estimate(data | {"x": np.ones(300)}, source=direction[0], target=direction[1])
        assert (repr(result.value), result.p_value) == ("0.0", 1)
    with pytest.raises(md.InputError, match="'x', 'z' are collinear"):
        estimate(data | {"z": 3 * data["x"] + 1}, source="x", target="y", given="z")
    with pytest.raises(md.InputError, match="'y', 'x', 'z' are collinear"):
        estimate(data | {"z": data["x"] - data["y"]}, source="x", target="y", given="z")


def test_estimate_var_recovers_coefficients():
    drive, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    x = apply_ar_filter(drive, 0.9, -0.4)
    data = {"x": 10 * x + 5, "y": apply_ar_filter(np.roll(x, 1) / 2 + noise, 0.3)}
    model = md.estimate_var(data)
    np.testing.assert_allclose(model.coefficients[:, 0, 0], [0.9, -0.4], atol=0.02)
    np.testing.assert_allclose(model.coefficients[:, 1], [[0.05, 0.3], [0, 0]], atol=0.01)
    np.testing.assert_allclose(model.noise.diagonal(), [100, 1], rtol=0.02)
    estimate = md.series.granger_causality(data, source="x", target="y", order=10)
    assert md.granger_causality(model, source="x", target="y").value == pytest.approx(estimate.value, rel=0.01)


def test_estimate_chain_trims_final_unvisited_state():
    with pytest.warns(md.Note, match="14% of the steps"):
        chain = md.estimate_chain({"x": [0, 1, 0, 0, 1, 1, 0, 2]})
    assert dict(chain.variables) == {"x": (0, 1)}
    np.testing.assert_allclose(chain.stationary().to_numpy(), [0.5, 0.5])


@pytest.mark.parametrize("compiling", [False, True])
@pytest.mark.parametrize("state_count", [5, 300])
def test_estimate_chain_matches_transition_frequencies(monkeypatch, state_count, compiling):
    monkeypatch.setattr(contingency, "_should_compile", lambda _: compiling)
    trials = np.split(7 * np.random.default_rng(0).integers(state_count, size=9000) - 20, [100, 4000])
    origins, successors = (np.concatenate([trial[part] for trial in trials]) for part in (np.s_[:-1], np.s_[1:]))
    expected = pd.crosstab(origins, successors, normalize="index")
    chain = md.estimate_chain([{"x": trial} for trial in trials])
    assert list(chain.variables["x"]) == expected.index.tolist()
    np.testing.assert_allclose(chain.matrix.toarray(), expected, atol=1e-15)


@pytest.mark.parametrize("history", [1, 2])
def test_estimate_chain_reproduces_exact_transfer_entropy(history):
    chain = make_binary_chain(0.2, 0.8)
    fitted = md.estimate_chain(chain.simulate(100_000), history=history)
    result, exact = (md.transfer_entropy(model, source="y", target="x").value for model in (fitted, chain))
    assert result == pytest.approx(exact, rel=0.03)


def test_estimate_chain_assigns_maximum_to_last_bin():
    chain = md.estimate_chain({"x": [0.0, 0.25, 1.0, 0.5, 0.0, 0.75, 0.25]}, bins=2, binning="width")
    assert chain.variables["x"] == (0.125, 0.75)


def test_estimate_chain_raises_without_recurrent_state():
    with pytest.raises(md.Undefined, match="never return"):
        md.estimate_chain({"x": [0, 1, 2, 3]})


def test_network_notes_nearly_collinear_columns():
    raw = np.random.default_rng(0).normal(size=(3, 500))
    for channels, expects_note in (raw, False), ((raw - raw.mean(axis=0)).round(4), True):
        result = md.series.network(dict(zip("abc", channels, strict=True)), "granger_causality")
        assert ("'a', 'b', 'c' are nearly collinear" in " ".join(result.attrs["notes"])) == expects_note


def test_liang_kleeman_flow_notes_step_inconsistent_with_times():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    data = {"time": np.arange(500) / 4, "x": x, "y": y}
    assert "0.25 apart" in md.series.liang_kleeman_flow(data, source="x", target="y").notes[0]
    assert not md.series.liang_kleeman_flow(data, source="x", target="y", step=0.25).notes


def test_estimate_var_error_covers_true_effect():
    truth = md.VAR([[0.5, 0.3], [0, 0.6]], [[1, 3], [3, 100]], ["x", "y"])
    pairs = [{"source": "y", "target": "x"}, {"source": "x", "target": "y"}]
    variation = md.Variation({"x": 0, "y": 0}, {"x": 0, "y": 1})

    def compute_effects(model):
        return [
            *(md.transfer_entropy(model, **pair) for pair in pairs),
            md.dce(model, variation, target="x", distinction="mean", horizon=2),
            md.transfer_entropy(model.do({"y": stats.norm(0, 2)}), **pairs[0]),
        ]

    expected = np.array([effect.value for effect in compute_effects(truth)])
    fits = [compute_effects(md.estimate_var(truth.simulate(500, seed=seed), order=1)) for seed in range(25)]
    true_errors = abs(np.array([[effect.value for effect in fit] for fit in fits]) - expected)
    stated_errors = np.array([[effect.error for effect in fit] for fit in fits])
    assert (true_errors <= stated_errors).mean() >= 0.99
    assert (np.median(stated_errors, axis=0) <= 30 * np.median(true_errors, axis=0)).all()
