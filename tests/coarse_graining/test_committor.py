import math

import numpy as np
import pytest
from scipy import integrate
from support.metastable_chains import build_metropolis_matrix, create_double_well

import markovdce as md


@pytest.mark.parametrize("barrier", [2, 30])
def test_committor_matches_quadrature_at_second_order(barrier):
    x = np.linspace(-0.777, 0.613, 100_001)
    integral = integrate.cumulative_trapezoid(np.exp(barrier * (x**2 - 1) ** 2), x, initial=0)
    for cells in (200, 800):
        chain = md.discretize(create_double_well(barrier), cells=cells)
        committor = md.compute_committor(
            chain, {"x": md.Interval(-math.inf, x[0])}, {"x": md.Interval(x[-1], math.inf)}
        )
        distance = abs(committor - np.interp(chain.variables["x"], x, integral / integral[-1])).max()
        assert distance < 0.3 * barrier * (3.6 / cells) ** 2
        assert distance <= committor.error < 10 * distance


def test_committor_has_relative_accuracy_behind_high_barrier():
    potential = 60 * (np.linspace(-1.2, 1.2, 101) ** 2 - 1) ** 2
    chain = md.MarkovChain(matrix := build_metropolis_matrix(potential), {"x": 101})
    resistances = np.cumulative_sum(np.exp(potential[:-1]) / matrix.diagonal(1), include_initial=True)
    committor = md.compute_committor(chain, start={"x": 0}, goal={"x": 100})
    assert committor == pytest.approx(resistances / resistances[-1], rel=1e-12, abs=0)


def test_committor_has_one_axis_for_each_variable():
    rng = np.random.default_rng(1)
    matrix = rng.dirichlet(np.ones(5), 5)
    chain = md.MarkovChain(matrix, {"x": 2, "y": ["a", "b", "c"]}, states=[0, 1, 2, 3, 5])
    free = np.linalg.solve(np.eye(2) - matrix[1:3, 1:3], matrix[1:3, 3:].sum(axis=1))
    committor = md.compute_committor(chain, start={"x": 0, "y": "a"}, goal={"x": 1})
    np.testing.assert_allclose(committor, [[0, *free], [1, math.nan, 1]])


def test_committor_is_zero_where_goal_is_unreachable():
    chain = md.MarkovChain([[1, 0, 0, 0], [0.2, 0, 0.3, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]], {"x": 4})
    assert md.compute_committor(chain, {"x": 0}, {"x": 2}) == pytest.approx([0, 0.3, 1, 0])
    with pytest.raises(md.InputError, match=r"both contain \{'x': 2\}"):
        md.compute_committor(chain, {"x": md.Interval(0, 3)}, {"x": 2})
    with pytest.raises(md.InputError, match="matches no state"):
        md.compute_committor(chain, {"x": md.Interval(7, 8)}, {"x": 2})


def test_committor_of_factored_chain_is_found_by_iteration():
    rng, names = np.random.default_rng(2), "abcdefghijk"
    mechanisms = {name: ([name], rng.dirichlet([3, 3], 2)) for name in names}
    large, small = (
        md.MarkovChain.from_mechanisms(dict.fromkeys(x, 2), {name: mechanisms[name] for name in x})
        for x in (names, "abc")
    )
    sets = {"a": 0, "b": 0, "c": 0}, {"a": 1, "b": 1}
    difference = md.compute_committor(large, *sets).T - md.compute_committor(small, *sets).T
    assert abs(difference).max() < 1e-9


def test_committor_error_of_map_covers_integral_equation():
    from scipy import stats

    chain = md.discretize(md.Map({"x": "0.8*x + e"}, noise={"e": stats.norm()}), cells=120)
    committor = md.compute_committor(chain, {"x": md.Interval(-math.inf, -1.1)}, {"x": md.Interval(2.3, math.inf)})
    nodes, weights = np.polynomial.legendre.leggauss(40)
    nodes, weights, x = 1.7 * nodes + 0.6, 1.7 * weights, np.array(chain.variables["x"])
    kernel = stats.norm.pdf(nodes - 0.8 * np.append(nodes, x)[:, None]) * weights
    values = np.linalg.solve(np.eye(40) - kernel[:40], stats.norm.sf(2.3 - 0.8 * nodes))
    expected = np.where((x < -1.1) | (x > 2.3), x > 0, kernel[40:] @ values + stats.norm.sf(2.3 - 0.8 * x))
    assert abs(committor - expected).max() <= committor.error < 0.01
