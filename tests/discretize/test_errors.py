"""Models and arguments that a grid does not support raise errors that name the cause."""

import math

import pytest
from scipy import stats
from support.exact_systems import NORMALS, create_double_well_case, create_one_way_case, create_one_way_map_case

import markovdce as md
from markovdce._utils import memory

PAIR = {"source": "y", "target": "x"}


def create_sde(x, y="-y", **options):
    return md.SDE({"x": x, "y": y}, {"x": 1, "y": 1}, **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (create_sde("x + y"), "unstable.*'x' diverges"),
        (create_sde("-x", "0.01*y"), "unstable.*'y' diverges"),
        (create_sde("y"), "no stationary distribution.*'x' has unbounded mean or variance"),
        (md.SDE({"x": "x^3 - x + y", "y": "-y"}, {"x": 0.2, "y": 0.1}), "no stationary distribution.*'x' escapes"),
        (md.Map({"x": "1.1*x + y + a", "y": "b"}, NORMALS), "unstable.*'x'"),
        (create_sde("-x + sqrt(y)"), "drift of 'x' is NaN"),
        (create_sde("-x + log(y)", "3 - y", start={"y": 3}), "drift of 'x' is NaN"),
        (md.Map({"x": "log(y) + a", "y": "b"}, NORMALS), "update of 'x' is NaN"),
        (create_sde("-x + y + sin(t)"), "depend on the time"),
        (md.ODE({"x": "y - x", "y": "-y"}), "depends on the partition"),
    ],
)
def test_grid_rejects_models_without_stationary_distribution(model, message):
    with pytest.raises(md.Error, match=message):
        md.transfer_entropy(model, **PAIR, method="grid")
    with pytest.raises(md.Error, match=message):
        md.discretize(model)


def test_discretize_rejects_non_normalizable_density():
    with pytest.raises(md.Undefined, match="no stationary distribution"):
        md.discretize(md.SDE({"x": "-0.3*x/(1 + x^2)"}, {"x": 1}))


def test_transfer_entropy_reports_best_value_at_memory_limit(monkeypatch):
    monkeypatch.setattr(memory, "_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10 * 10**6)
    with pytest.raises(md.NotConverged, match=r"best value reached is 0\.562.* ± ") as failure:
        md.transfer_entropy(create_double_well_case().model, **PAIR, tolerance=1e-7, method="grid")
    assert 1e-7 * 0.5625 < failure.value.error < 1e-3
    assert abs(failure.value.value - 0.5625) <= failure.value.error


def test_transfer_entropy_reports_no_value_if_noise_vanishes():
    drift = {"x": "-0.075*x + 0.15*y", "y": "-0.15*x - 0.02*y"}
    with pytest.raises(md.NotConverged, match="changes sign near x = -3") as failure:
        md.transfer_entropy(md.SDE(drift, {"x": "0.25*(1 + 0.3*x)", "y": 0.2}), **PAIR, method="grid")
    assert not hasattr(failure.value, "value")
    corrected = md.SDE(drift, {"x": {"a": "0.25*(1 + 0.3*x)", "b": 0.2}, "y": {"c": 0.2}})
    assert 0 < md.transfer_entropy(corrected, **PAIR, method="grid", tolerance=1e-2).value < 0.117


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: md.transfer_entropy(model, **PAIR, history=2, method="grid"), "`history` counts steps"),
        (
            lambda model: md.transfer_entropy(model, **PAIR, initial="uniform", method="grid"),
            "`initial` cannot be uniform",
        ),
        (lambda model: md.transfer_entropy(model, **PAIR, initial={"z": 1}, method="grid"), "Unknown variable 'z'"),
        (
            lambda model: md.transfer_entropy(model, **PAIR, initial={"y": stats.poisson(1)}, method="grid"),
            "no density",
        ),
        (lambda model: md.transfer_entropy(model.do({"y": "x^2"}), **PAIR, method="grid"), "set to a formula"),
        (lambda model: md.liang_kleeman_flow(model, **PAIR, initial={"x": 0}, method="grid"), "no density"),
        (
            lambda model: md.windowed_flow(
                model.with_equations({}, diffusion={"x": 0}),
                **PAIR,
                initial_window=1,
                distinction_window=1,
                method="grid",
            ),
            "finite `horizon`",
        ),
        (lambda model: md.average_causal_effect(model, **PAIR, values=(0, 1, 2), method="grid"), r"pair \(a, b\)"),
        (
            lambda model: md.dce(model, md.Variation({"x": 0}, {"x": 1}), target="x", horizon=1, method="grid"),
            "different initial distributions",
        ),
        (
            lambda model: md.dce(
                model, md.Variation({}, {"x": stats.norm()}), target="x", distinction="variance", method="grid"
            ),
            "different initial distributions",
        ),
        (
            lambda model: md.dce(
                model, md.Variation({}, {"y": 1}), target="x", distinction="same_noise", method="grid"
            ),
            "single start",
        ),
        (lambda model: md.discretize(model, cells=10**6), "would need about"),
        (lambda model: md.discretize(model, until=1), "reaction networks"),
        (
            lambda model: md.discretize(create_one_way_map_case().model, step=1),
            "`step` applies only to continuous time",
        ),
        (
            lambda model: md.variance_effect(create_sde("0.2*x - y", "2*x - y"), **PAIR, method="grid"),
            "After the cut.*unstable",
        ),
    ],
)
def test_grid_rejects_unsupported_arguments(call, message):
    with pytest.raises(md.Error, match=message):
        call(create_one_way_case().model)


def test_transfer_entropy_to_noise_free_target_is_infinite():
    with pytest.warns(md.Note, match="'x' has no noise"):
        assert (
            md.transfer_entropy(md.Map({"x": "sin(x) + y", "y": "b"}, NORMALS), **PAIR, method="grid").value == math.inf
        )


@pytest.mark.parametrize("initial", [None, {"x": 0}])
@pytest.mark.parametrize("value", [1e4, 1e8])
def test_oversized_grid_names_remote_source_value(value, initial):
    model = md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1})
    options = {**PAIR, "horizon": 0.5, "initial": initial, "method": "grid", "tolerance": 0.01}
    with pytest.raises(md.TooLarge, match=r"must extend to y = .* Use a closer value in `values`"):
        md.average_causal_effect(model, values=(0, value), **options)
    assert md.average_causal_effect(model, values=(0, 2), **options).value == pytest.approx(math.exp(-0.5), rel=0.01)
