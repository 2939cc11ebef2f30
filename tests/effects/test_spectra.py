import math

import numpy as np
import pytest
from pytest import approx
from support.linear_systems import (
    Y_TO_X,
    compute_covariance,
    create_coupled_pair,
    create_oscillators,
    create_random_var,
    discretize_on_lattice,
    rescale_model,
)
from support.systems import make_birth_death_matrix, make_double_well, make_random_system

import markovdce as md

OMEGA = np.array([0, 0.3, 1, 3])


def test_spectrum_matches_smirnov_figure_8():
    w, result = (
        np.array([0, 1, 10, 25]),
        md.spectrum(create_coupled_pair(-10, 10), target="x", frequencies=[0, 1, 10, 25]),
    )
    assert result.to_numpy() == approx((101 + w**2) / ((101 - w**2) ** 2 + 4 * w**2) / (2 * math.pi), rel=1e-12)
    assert (result.index.name, result.index.tolist()) == ("frequency", [0, 1, 10, 25])


def test_spectrum_is_fourier_transform_of_autocovariance():
    model = create_random_var(0)
    lags = compute_covariance(model, [("y", step) for step in range(100)])[0]
    exact = (2 * np.cos(np.outer(OMEGA, np.arange(100))) @ lags - lags[0]) / (2 * math.pi)
    result = md.spectrum(rescale_model(model, [1e9, 1e-6, 1]), target="y", frequencies=OMEGA)
    assert result.to_numpy() * 1e12 == approx(exact, rel=1e-9)


def test_spectral_effect_equals_relative_change_after_cut():
    model = create_coupled_pair(2, -0.5, noise=[[1, 0.4], [0.4, 2]])
    coupled, cut = (md.spectrum(m, target="x", frequencies=OMEGA) for m in (model, md.cut(model, **Y_TO_X)))
    assert md.spectral_effect(model, **Y_TO_X, frequencies=OMEGA).to_numpy() == approx(coupled / cut - 1, rel=1e-12)
    for variation in ("coupling", "noise"):
        weak = md.spectral_effect(create_coupled_pair(1e-12), **Y_TO_X, frequencies=OMEGA, variation=variation)
        assert weak.to_numpy() * 1e24 == approx(1 / (1 + OMEGA**2), rel=1e-10)
        assert not md.spectral_effect(
            create_coupled_pair(3), source="x", target="y", frequencies=OMEGA, variation=variation
        ).any()


@pytest.mark.parametrize("variation", ["coupling", "noise"])
def test_spectral_effect_on_oscillator_equals_effect_on_position(variation):
    options = {"source": ["y", "w"], "frequencies": OMEGA, "variation": variation}
    exact = 0.5**2 / ((2 - OMEGA**2) ** 2 + (0.4 * OMEGA) ** 2)
    for target in (["x", "v"], ["v", "x"]):
        assert md.spectral_effect(create_oscillators(to_y=0), target=target, **options).to_numpy() == approx(
            exact, rel=1e-10
        )


def compute_dense_spectrum(matrix, distribution, values, frequencies, continuous):
    f, identity = values - distribution @ values, np.eye(len(distribution))
    matrix = matrix - distribution  # deflate the eigenvalue of the constant function
    if continuous:
        return [(distribution * f @ np.linalg.solve(1j * w * identity - matrix, f)).real / math.pi for w in frequencies]
    sums = [distribution * f @ np.linalg.solve(identity - np.exp(-1j * w) * matrix, f) for w in frequencies]
    return (2 * np.real(sums) - distribution @ f**2) / (2 * math.pi)


@pytest.mark.parametrize("kind", ["matrix", "listed", "generator", "mechanisms", "routed", "asynchronous"])
def test_spectrum_matches_dense_solve_for_every_operator(kind):
    system = make_random_system(kind, 0, {"x": 3, "y": 4, "z": 5})
    distribution, values = system.chain.stationary().to_numpy().ravel(), np.indices((3, 4, 5))[1].ravel()
    exact = compute_dense_spectrum(system.matrix, distribution, values, OMEGA, system.continuous)
    assert md.spectrum(system.chain, target="y", frequencies=OMEGA).to_numpy() == approx(exact, rel=1e-9)


def test_spectrum_matches_dense_solve_for_slowly_mixing_chain():
    matrix, distribution = make_double_well((30, 12), 8)
    frequencies, chain = [0, 1e-7, 1e-5, 1e-3, 0.1, math.pi], md.MarkovChain(matrix, {"x": 30, "y": 12})
    exact = compute_dense_spectrum(matrix.toarray(), distribution, np.arange(360) // 12, frequencies, False)
    assert md.spectrum(chain, target="x", frequencies=frequencies).to_numpy() == approx(exact, rel=1e-7)


def create_double_well_line(barrier):
    energy = barrier * (np.linspace(-1.3, 1.3, 200) ** 2 - 1) ** 2
    up, down = (np.exp(np.minimum(sign * np.diff(energy), 0)) / 2 for sign in (-1, 1))
    return make_birth_death_matrix(up, down), np.exp(-energy) / np.exp(-energy).sum()


def test_spectrum_meets_tolerance_for_metastable_chain():
    (matrix, distribution), f = create_double_well_line(16), np.arange(200) - 99.5
    # On a line, the flux of the integral of f is known, and with it the asymptotic variance.
    flux = np.cumsum(distribution * f)[:100]
    exact = (
        2 * (np.append(flux, flux[-2::-1]) ** 2 / (distribution[:-1] * matrix.diagonal(1))).sum() - distribution @ f**2
    ) / (2 * math.pi)
    spectral_gap = (distribution @ abs(f)) ** 2 / (math.pi * exact)  # the slow mode is the sign of f
    result = md.spectrum(md.MarkovChain(matrix), target="state", frequencies=[0, spectral_gap])
    assert result.tolist() == approx([exact, exact / 2], rel=1e-4)


def test_spectrum_raises_only_at_low_frequencies_for_30_kt_barrier():
    matrix, distribution = create_double_well_line(30)
    chain, frequencies = md.MarkovChain(matrix), [1e-3, 0.1, 1]
    exact = compute_dense_spectrum(matrix.toarray(), distribution, np.arange(200), frequencies, False)
    assert md.spectrum(chain, target="state", frequencies=frequencies).tolist() == approx(exact, rel=1e-8)
    with pytest.raises(md.NotConverged, match="rounding error of the spectrum at frequency 0 exceeds"):
        md.spectrum(chain, target="state", frequencies=[0, 1])


def test_spectrum_of_lattice_chain_matches_var():
    model = md.VAR([[0.4, 0.4], [-0.2, 0.3]], [1, 1], ["x", "y"])
    chain = discretize_on_lattice(model)
    assert md.spectrum(chain, target="x", frequencies=OMEGA).to_numpy() == approx(
        md.spectrum(model, target="x", frequencies=OMEGA), rel=1e-5
    )
    # On a chain, a cut averages the table, so the source's variance remains as noise.
    cut = md.VAR([[0.4, 0], [-0.2, 0.3]], [1 + 0.4**2 * model.stationary().cov[1, 1], 1], ["x", "y"])
    coupled, reference = (md.spectrum(m, target="x", frequencies=OMEGA) for m in (model, cut))
    assert md.spectral_effect(chain, **Y_TO_X, frequencies=OMEGA).to_numpy() == approx(
        coupled / reference - 1, abs=1e-5
    )


def test_spectrum_raises_for_spectral_lines_and_invalid_arguments():
    periodic_chain = md.MarkovChain([[0, 1], [1, 0]])
    assert md.spectrum(periodic_chain, target="state", frequencies=[0, 1]).tolist() == approx([0, 0], abs=1e-15)
    with pytest.raises(md.NotConverged, match="period"):
        md.spectrum(periodic_chain, target="state", frequencies=[math.pi])
    for frequencies in ([], [math.nan], "high", [[1, 2]]):
        with pytest.raises(md.InputError, match="frequencies"):
            md.spectrum(create_coupled_pair(1), target="x", frequencies=frequencies)
    with pytest.raises(md.InputError, match="'coupling'"):
        md.spectral_effect(create_coupled_pair(1), **Y_TO_X, frequencies=[1], variation="couple")
    with pytest.raises(md.Undefined, match="equations"):
        md.spectral_effect(
            make_random_system("matrix", 0, {"x": 2, "y": 2}).chain, **Y_TO_X, frequencies=[1], variation="noise"
        )
    with pytest.raises(md.Undefined, match="unstable"):
        md.spectrum(create_coupled_pair(2, 1), target="x", frequencies=[1])
