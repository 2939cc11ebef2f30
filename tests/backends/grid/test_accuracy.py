"""Effects through the grid against exact values. tests/benchmarks/accuracy_grids.py runs every system."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from support.exact_systems import (
    SYSTEMS,
    create_double_well_case,
    create_driven_map_case,
    create_linear_case,
    create_one_way_case,
    create_one_way_map_case,
)

import markovdce as md
from markovdce._discretize.grid.axes import create_uniform_axes
from markovdce._discretize.grid.grid import Grid
from markovdce._discretize.refinement.richardson import extrapolate_limit
from markovdce._discretize.schemes.finite_difference import FiniteDifferenceScheme
from markovdce._discretize.schemes.finite_volume import CentralFluxScheme, ScharfetterGummelScheme
from markovdce._discretize.schemes.transition_density import CellProbabilityScheme, FactoredNystromScheme, NystromScheme
from markovdce._discretize.schemes.ulam import UlamScheme

FAST_CASES = [
    "weak coupling, 0.001",
    "near synchrony, two ways",
    "rotation, 30, uneven noise",
    "scales 1e-3 and 1e3",
    "fast target, 100",
    "source without noise",
    "double well, rotation",
    "double well, 20 kT, rotation",
    "reflecting boundaries",
    "phases, locked",
    "both exponentials",
    "source y exp(x/2)",
    "three in a row",
    "map, correlated noise",
    "map, scales and means",
    "map, bistable",
    "map, three variables",
]


@pytest.mark.parametrize("name", FAST_CASES)
def test_effects_meet_tolerance_and_error_covers_exact_value(name):
    case = SYSTEMS[name]()
    for key, exact in case.exact.items():
        result = case.compute_effect(*key)
        assert result.value == pytest.approx(exact, rel=case.tolerance, abs=1e-8 * (exact == 0))
        assert abs(result.value - exact) <= result.error + 1e-15


def test_double_well_case_matches_published_values():
    exact = create_double_well_case().exact
    assert exact["transfer_entropy", None] == pytest.approx(0.5625)
    assert exact["liang_kleeman_flow", None] == pytest.approx(0.75)


def test_transfer_entropy_with_discontinuous_noise_density():
    case = create_driven_map_case("0.5*x", stats.uniform(-1, 2), (-1, 1))._replace(tolerance=1e-3)
    result = case.compute_effect("transfer_entropy", 1)
    assert abs(result.value - case.exact["transfer_entropy", 1]) <= result.error < 1e-3


def test_ay_polani_flow_with_nondifferentiable_drift():
    model = md.SDE({"x": "-x + abs(y)", "y": "-y"}, {"x": 1, "y": 1})
    flow = md.ay_polani_flow(model, source="y", target="x", method="grid")
    assert flow.value == pytest.approx((1 - 2 / math.pi) / 4, rel=1e-4)


def test_transfer_entropy_meets_tight_tolerance():
    case = create_one_way_case()._replace(tolerance=1e-8)
    assert case.compute_effect("transfer_entropy", None).value == pytest.approx(5 / 24, rel=1e-8)


def test_transfer_entropy_is_unchanged_by_distant_boundaries():
    case = create_linear_case([[-1, 1], [0, -1]], horizon=1)
    bounded = md.SDE({"x": "-x + y", "y": "-y"}, {"x": 1, "y": 1}, bounds={"x": (-5, 5), "y": (-4, 4)})
    result = md.transfer_entropy(bounded, source="y", target="x", horizon=1, tolerance=1e-2, method="grid")
    assert result.value == pytest.approx(case.exact["transfer_entropy", 1], abs=result.error)


def compute_grid_variance(kind, model, cells, radius):
    axes, points = create_uniform_axes(model), np.linspace(-1, 1, 9)[None]
    grid = Grid(axes, np.array([-radius]), np.array([2 * radius / cells]), np.zeros(1, int), np.ones(cells, bool))
    chain = kind(model, axes, points).build_chain(grid, 1e-16, 6)
    distribution = (
        chain.operator.solve_signed_stationary() if kind is FiniteDifferenceScheme else chain.stationary().to_numpy()
    )
    return distribution @ grid.points[0] ** 2


def compute_quartic_variance():
    moments = [integrate.quad(lambda x, k=k: x**k * np.exp(-(x**2) - x**4 / 2), -6, 6, epsabs=1e-14)[0] for k in (2, 0)]
    return moments[0] / moments[1]


@pytest.mark.parametrize(
    ("kind", "cells", "order"),
    [(CentralFluxScheme, 200, 2), (ScharfetterGummelScheme, 50, 2), (FiniteDifferenceScheme, 48, 8)],
)
def test_sde_schemes_have_expected_convergence_order(kind, cells, order):
    model = md.SDE({"x": "-x - x^3"}, {"x": 1})
    coarse, fine = (
        abs(compute_grid_variance(kind, model, n, 3.0) - compute_quartic_variance()) for n in (cells, 2 * cells)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "noise"), [(UlamScheme, stats.norm()), (CellProbabilityScheme, stats.laplace(scale=0.5**0.5))]
)
def test_map_schemes_converge_at_second_order(kind, noise):
    model = md.Map({"x": "0.6*x + a"}, {"a": noise})
    coarse, fine = (abs(compute_grid_variance(kind, model, n, 14.0) - 1 / 0.64) for n in (40, 80))
    assert math.log2(coarse / fine) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("kind", [NystromScheme, FactoredNystromScheme])
def test_nystrom_schemes_converge_faster_than_any_power(kind):
    model = md.Map({"x": "0.6*x + a"}, {"a": stats.norm()})
    errors = [abs(compute_grid_variance(kind, model, n, 10.0) - 1 / 0.64) for n in (10, 14, 20)]
    orders = -np.diff(np.log(errors)) / np.diff(np.log([10, 14, 20]))
    assert 10 < orders[0] < orders[1] / 1.5


def test_extrapolate_limit_removes_given_powers_and_bounds_remainder():
    refinement_factors = np.array([1, 1.25, 1.75, 2.25])
    values = 3 + refinement_factors**-2.0 - 2 * refinement_factors**-4.0
    assert extrapolate_limit(refinement_factors, list(values), (2, 4), 6).value == pytest.approx(3, abs=1e-12)
    slow = extrapolate_limit(refinement_factors, list(3 + refinement_factors**-1.0), (), 8)
    assert abs(slow.value - 3) <= slow.error


@pytest.mark.parametrize("build", [create_one_way_case, create_one_way_map_case])
def test_effects_are_exactly_zero_without_coupling(build):
    model = build().model
    horizons = [None, 2, math.inf]
    table = md.effects(
        model, ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow"], horizons, source="x", method="grid"
    )
    assert len(table) == 9
    assert not table["value"].any()
    assert md.variance_effect(model, source="x", target="y", method="grid").value == 0


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (create_one_way_case().model, {"tolerance": 1e-2}),
        (create_one_way_map_case().model, {}),
        (md.SDE({"x": "v", "v": "-x - v + y", "y": "-y"}, {"v": 1, "y": 1}), {"cells": 5, "step": 0.3}),
        (
            md.Map({"x": "0.7*x + 0.3*y", "y": "3.9*y*(1 - y)"}, bounds={"x": (0, 1), "y": (0, 1)}),
            {"cells": 12},
        ),
    ],
)
def test_discretize_introduces_no_spurious_coupling(model, options):
    chain = md.discretize(model, **options)
    assert md.transfer_entropy(chain, source="x", target="y").value < 1e-10
    assert md.transfer_entropy(chain, source="y", target=[n for n in chain.variables if n != "y"]).value > 1e-2
