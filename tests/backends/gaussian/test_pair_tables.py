"""Array formulas for all pairs of a linear system, against the formulas for one pair and against SciPy."""

import numpy as np
import pytest
from scipy.linalg import solve_continuous_lyapunov, solve_discrete_lyapunov

import markovdce as md
from markovdce._backends.gaussian.pair_tables import PairTables
from markovdce._effects import array_tables
from markovdce._linalg.lyapunov import solve_lyapunov
from markovdce._quantifiers.definitions import TransferEntropy

NAMES = ["transfer_entropy", "causation_entropy", "ay_polani_flow", "liang_kleeman_flow", "frozen_source_flow"]


def make_system(kind, size=5, seed=0):
    rng = np.random.default_rng(seed)
    couplings = 0.3 * rng.normal(size=(2, size, size)) * (rng.random((2, size, size)) < 0.5) / size**0.5
    amplitudes = np.eye(size) + 0.3 * rng.normal(size=(size, size))
    if kind == "fitted":
        return md.estimate_var(make_system("var").simulate(400), order=1)
    matrix = {"sde": couplings[0] - np.eye(size), "var": couplings[0], "var2": couplings}[kind]
    return (md.LinearSDE if kind == "sde" else md.VAR)(matrix, amplitudes @ amplitudes.T)


def assert_matches_single_pairs(monkeypatch, system, *arguments, **options):
    actual = md.effects(system, *arguments, **options)
    monkeypatch.setattr(array_tables, "_MIN_VARIABLE_COUNT", np.inf)
    expected = md.effects(system, *arguments, **options)
    assert actual.drop(columns=["value", "error"]).equals(expected.drop(columns=["value", "error"]))
    np.testing.assert_allclose(actual.value, expected.value, rtol=1e-9, atol=1e-15)
    assert (abs(actual.value - expected.value) <= actual.error + expected.error + 1e-17).all()
    return actual, expected


@pytest.mark.parametrize(("kind", "horizons"), [("sde", ["rate", 0.7]), ("var", [1, 3]), ("var2", [2])])
def test_effects_match_single_pairs(monkeypatch, kind, horizons):
    assert_matches_single_pairs(monkeypatch, make_system(kind), [*NAMES, "average_causal_effect"], horizons, base=2)


def test_effects_of_fitted_model_include_sampling_error(monkeypatch):
    tables = assert_matches_single_pairs(monkeypatch, make_system("fitted"), source=["x3", "x1"], target=["x4", "x1"])
    np.testing.assert_allclose(tables[0].error, tables[1].error, rtol=1e-6)


def test_effects_of_linear_equations_match_single_pairs(monkeypatch):
    assert_matches_single_pairs(monkeypatch, make_system("sde").to_equations())


def test_effects_of_synchronized_variables_match_single_pairs(monkeypatch):
    """Subtracting covariances loses ten digits here, so these entries must come from the formulas for one pair."""
    drift = np.eye(5, k=-1) * [1e5, 1, 1, 1, 1] - np.diag([1, 1e5, 1, 1, 1])
    system = md.LinearSDE(drift, [1, 1e-6, 1, 1, 1])
    template = TransferEntropy(source=["x0"], target=["x1"], horizon="rate")
    assert np.isnan(PairTables(system).compute_table(template)[0][1, 0])
    assert_matches_single_pairs(monkeypatch, system)


def test_effects_reject_unstable_system():
    with pytest.raises(md.Undefined, match="unstable"):
        md.effects(md.LinearSDE(np.diag([-1, -1, -1, -1, 0.01]), 1))


@pytest.mark.parametrize("continuous", [True, False])
def test_solve_lyapunov_matches_scipy(continuous):
    system = make_system("sde" if continuous else "var", 30)
    matrix, noise = system.lag_matrices[0], system.noise
    expected = solve_continuous_lyapunov(matrix, -noise) if continuous else solve_discrete_lyapunov(matrix, noise)
    np.testing.assert_allclose(solve_lyapunov(matrix, noise, continuous), expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["sde", "var", "var2"])
@pytest.mark.parametrize("name", ["granger_causality", "variance_effect"])
def test_matrix_equations_match_single_pairs(monkeypatch, kind, name):
    system, tables = make_system(kind, seed=1), []
    compute_table = PairTables.compute_table
    monkeypatch.setattr(PairTables, "compute_table", lambda *args: tables.append(compute_table(*args)) or tables[-1])
    assert_matches_single_pairs(monkeypatch, system, name, target=["x1", "x3"])
    assert np.isfinite(tables[0][0][[1, 3]]).sum() >= 8


def test_variance_effect_rejects_unstable_cut():
    drift = -np.eye(5)
    drift[:2, :2] = [[0.5, -2], [2, -1]]
    with pytest.raises(md.Undefined, match="Without the coupling"):
        md.effects(md.LinearSDE(drift, 1), "variance_effect")
