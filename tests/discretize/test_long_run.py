"""`stationary` and `timescales` of every dynamic model."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import markovdce as md


def test_linear_models_have_timescales_of_their_eigenvalues():
    system = md.LinearSDE([[-4, 1], [0, -0.5]], 1)
    assert system.do({"y": 1}).timescales() == pytest.approx([0.25])
    assert system.to_equations().timescales(1) == pytest.approx([2])
    np.testing.assert_allclose(system.to_equations().stationary().cov, system.stationary().cov)
    assert md.VAR([[[0]], [[0.25]]], 1).timescales() == pytest.approx([1 / math.log(2)] * 2)
    with pytest.raises(md.Undefined, match="unstable"):
        md.LinearSDE([[1]], 1).timescales()


def test_nonlinear_sde_has_boltzmann_distribution():
    weight, moment = (integrate.quad(lambda x, n=n: x**n * math.exp(-(x**4) / 2), -9, 9)[0] for n in (0, 2))
    assert md.SDE({"x": "-x^3"}, {"x": 1}).stationary().variance() == pytest.approx(moment / weight, rel=2e-4)


def test_reflected_diffusion_has_timescales_of_cosine_modes():
    model = md.SDE({"x": "0"}, {"x": 1}, bounds={"x": (0, math.pi)})
    assert model.timescales(3) == pytest.approx([2, 2 / 4, 2 / 9], rel=1e-3)


def test_birth_and_death_is_poisson():
    network = md.ReactionNetwork({"in": "-> A @ 6", "out": "A -> @ 2"})
    assert network.stationary().prob({"A": 2}) == pytest.approx(stats.poisson(3).pmf(2), rel=1e-5)
    assert network.timescales(2) == pytest.approx([1 / 2, 1 / 4], rel=1e-4)


def test_deterministic_models_relax_to_steady_state():
    network = md.ReactionNetwork({"on": "A -> B @ 2", "off": "B -> A @ 1"}, start={"A": 1.5})
    assert (network.stationary().mean("B"), network.timescales()) == (pytest.approx(1), pytest.approx([1 / 3]))
    assert md.linearize_model(network.with_system_size(100)).timescales() == pytest.approx([1 / 3])
    assert md.Map({"x": "2.5*x*(1 - x)"}, start={"x": 0.1}).timescales() == pytest.approx([1 / math.log(2)])
