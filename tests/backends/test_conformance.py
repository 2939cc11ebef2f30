"""Every backend computes every quantifier to an independent value, or raises Unsupported."""

import math
import re
import runpy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy import linalg, stats

import markovdce as md
from markovdce._backends.chain.backend import RESPONSE_FUNCTIONS
from markovdce._backends.selection import REACTION_SAMPLING_MODULE, load_backend
from markovdce._quantifiers.options import BACKEND_NAMES

DOCS = Path(__file__).parents[2] / "docs"
PAIR = {"source": "y", "target": "x"}
FREQUENCIES = np.array([0, 0.5, 2])
QUANTIFIER_NAMES = sorted({kind.name for name in BACKEND_NAMES for kind in load_backend(name).functions})
ARGUMENTS = {
    "average_causal_effect": PAIR | {"values": (0, 1)},
    "dce": {"variations": md.Variation({"y": 0}, {"y": 1}), "target": "x", "distinction": "mean"},
    "screen_interventions": {"interventions": [{"y": 1}], "target": "x"},
    "spectrum": {"target": "x", "frequencies": FREQUENCIES},
    "spectral_effect": PAIR | {"frequencies": FREQUENCIES},
    "windowed_flow": PAIR | {"initial_window": 0, "distinction_window": math.inf},
}


class Case(NamedTuple):
    system: object
    expected: dict


def create_linear_case():
    """Return dx = (y − x) dt + dW and dy = −y dt + dW, whose covariance is [[3/4, 1/4], [1/4, 1/2]]."""
    expected = dict.fromkeys(["transfer_entropy", "causation_entropy", "windowed_flow"], 5 / 24) | {
        "ay_polani_flow": 1 / 4,
        "liang_kleeman_flow": 1 / 3,
        "frozen_source_flow": 1 / 3,
        "average_causal_effect": 1,
        "dce": 1,
        "screen_interventions": 1,
        "variance_effect": 1 / 2,
        "granger_causality": math.sqrt(2) - 1,
        "spectrum": (2 + FREQUENCIES**2) / (1 + FREQUENCIES**2) ** 2 / (2 * math.pi),
        "spectral_effect": 1 / (1 + FREQUENCIES**2),
    }
    return Case(md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1}), expected)


# Two binary variables in continuous time: y flips at rate 1, and x switches on at rate 1 + 2y and off at rate 1.
ON_RATES = np.array([1.0, 3.0])
GENERATOR = np.array([[-2, 1, 1, 0], [1, -4, 0, 3], [1, 0, -2, 1], [0, 1, 1, -2]], dtype=float)


def compute_jump_values():
    """Evaluate each definition on the 4 × 4 generator, by hand."""
    joint = (linalg.null_space(GENERATOR.T)[:, 0] / linalg.null_space(GENERATOR.T).sum()).reshape(2, 2)  # [x, y]
    off, on = joint.sum(axis=1)

    def compute_information_rate(weights):
        return weights @ (ON_RATES * np.log(ON_RATES / np.average(ON_RATES, weights=weights)))

    centred = np.array([0, 0, 1, 1]) - on
    resolvents = np.linalg.inv(1j * FREQUENCIES[:, None, None] * np.eye(4) - GENERATOR + joint.ravel())
    spectrum = (resolvents @ centred @ (joint.ravel() * centred)).real / math.pi
    cut_variance = 2 / 9  # after the cut x switches on at rate 2
    cut_spectrum = cut_variance * 3 / (9 + FREQUENCIES**2) / math.pi
    derivatives = off * ON_RATES - on  # of P(x = 1), after setting y
    transfer = compute_information_rate(joint[0])
    return dict.fromkeys(["transfer_entropy", "causation_entropy", "windowed_flow"], transfer) | {
        "ay_polani_flow": compute_information_rate(np.array([off, off]) / 2),
        "liang_kleeman_flow": derivatives @ (joint[1] / on - joint[0] / off),
        "frozen_source_flow": derivatives.mean() * math.log(on / off),
        "average_causal_effect": 2 * off,
        "dce": 2 * off,
        "screen_interventions": 3 / 4,
        "variance_effect": on * off / cut_variance - 1,
        "spectrum": spectrum,
        "spectral_effect": spectrum / cut_spectrum - 1,
    }


def compute_filtered_rate():
    """Return the transfer entropy rate of the entire past, from 2^16 quasi-random sequences of holding times."""
    on_times, off_times = -np.log(stats.qmc.Sobol(8, seed=0).random_base2(16).T.reshape(2, 4, -1))
    (rates, modes), belief, weight = np.linalg.eigh(GENERATOR[:2, :2]), np.full((2**16, 2), 0.5), 1.0
    for on_time, off_time in zip(on_times, off_times, strict=True):  # x is on, and then off, for exponential times
        belief = 0.5 + (belief - 0.5) * np.exp(-2 * on_time)[:, None]
        off = belief @ modes * np.exp(np.outer(off_time, rates)) @ modes.T * np.exp(off_time)[:, None]
        intensity = off @ ON_RATES
        information = weight * (off @ (ON_RATES * np.log(ON_RATES)) - intensity * np.log(intensity / off.sum(axis=1)))
        belief, weight = off * ON_RATES / intensity[:, None], weight * intensity
    stationary = linalg.null_space(GENERATOR.T)[:, 0]
    return information.mean() * stationary[2:].sum() / stationary.sum()  # times the rate of switching off


REACTIONS = {
    "y_on": "-> y @ 1 - y",
    "y_off": "y -> @ 1",
    "x_on": "-> x @ (1 - x)*(1 + 2*y)",
    "x_off": "x -> @ 1",
}
MECHANISMS = {"x": (["x", "y"], np.array([[[3, 1], [1, 3]], [[1, 3], [1, 3]]]) / 4), "y": (["y"], [[0, 1], [1, 0]])}
MECHANISM_CHAIN = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, MECHANISMS, update="asynchronous", rates={"x": 4})
CASES = {
    "monte_carlo": Case(MECHANISM_CHAIN, compute_jump_values()),
    "chain": Case(md.MarkovChain.from_generator(GENERATOR, {"x": 2, "y": 2}), compute_jump_values()),
    "master_equation": Case(md.ReactionNetwork(REACTIONS), compute_jump_values()),
    "gaussian": create_linear_case(),
    "grid": create_linear_case(),
    "trajectory": Case(md.ODE({"x": "y - x", "y": "-y"}, start={"x": 0, "y": 0}), create_linear_case().expected),
}


@pytest.mark.parametrize("name", QUANTIFIER_NAMES)
@pytest.mark.parametrize("method", BACKEND_NAMES)
def test_backend_matches_independent_value_or_is_unsupported(method, name):
    system, expected = CASES[method]
    arguments = ARGUMENTS.get(name, PAIR) | {"method": method}
    if name not in {kind.name for kind in load_backend(method).functions}:
        with pytest.raises(md.Unsupported, match=f"Method '{method}' does not apply"):
            getattr(md, name)(system, **arguments)
        return
    result = getattr(md, name)(system, **arguments)
    if name == "screen_interventions":
        result = md.Effect(result["value"].item(), result["error"].item(), "", result["method"].item())
    value, used_method = (
        (result.value, result.method) if isinstance(result, md.Effect) else (result, result.attrs["method"])
    )
    assert used_method == method
    if method == "monte_carlo":
        assert abs(value - expected[name]) <= result.error <= 0.02
        return
    assert np.asarray(value) == pytest.approx(expected[name], rel=1e-4 if method == "grid" else 1e-9)


@pytest.mark.parametrize("method", BACKEND_NAMES)
def test_backend_matches_whole_past_value_or_is_unsupported(method):
    arguments = PAIR | {"history": math.inf, "method": method, "tolerance": 0.05}
    if method in ("grid", "trajectory"):
        with pytest.raises(md.Unsupported, match=f"Method '{method}' does not apply"):
            md.transfer_entropy(CASES[method].system, **arguments)
        return
    effect = md.transfer_entropy(CASES[method].system, **arguments)
    expected = (math.sqrt(2) - 1) / 2 if method == "gaussian" else compute_filtered_rate()
    assert effect.method == method
    assert abs(effect.value - expected) <= effect.error + 1e-4 <= 0.06 * expected


@pytest.mark.parametrize("name", sorted(kind.name for kind in load_backend(REACTION_SAMPLING_MODULE).functions))
def test_gillespie_sampling_matches_independent_value(name):
    system, expected = CASES["master_equation"]
    result = getattr(md, name)(system, **ARGUMENTS.get(name, PAIR), method="monte_carlo")
    value, error = (
        result[["value", "error"]].iloc[0] if name == "screen_interventions" else (result.value, result.error)
    )
    assert abs(value - expected[name]) <= error <= 0.03


@pytest.mark.parametrize(("method", "case"), [("chain", "grid"), ("grid", "chain"), ("gaussian", "master_equation")])
def test_backend_rejects_other_kinds_of_system(method, case):
    with pytest.raises(md.Unsupported, match="Use method='auto'"):
        md.transfer_entropy(CASES[case].system, **PAIR, method=method)


def test_unknown_method_lists_near_matches():
    with pytest.raises(md.InputError, match="Did you mean 'exact'"):
        md.transfer_entropy(CASES["chain"].system, **PAIR, method="exakt")


@pytest.mark.parametrize(
    "model",
    [
        md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1}),
        md.SDE({"z": "x^2 - z", "x": "y - x", "y": "-y"}, {"x": 1, "y": 1, "z": 1}),
        md.SDE({"x": "y - x", "y": "-y", "z": "x"}, {"x": 1, "y": 1}),
        md.SDE({"x": "u*y - x", "y": "-y", "u": "-u"}, {"x": 1, "y": 1, "u": 1}).do({"u": 1}),
    ],
    ids=["linear", "nonlinear descendant", "unstable descendant", "linear after do"],
)
def test_linear_equations_get_closed_forms(model):
    for name in ("transfer_entropy", "granger_causality", "variance_effect"):
        effect = getattr(md, name)(model, **PAIR)
        assert (effect.value, effect.method) == (pytest.approx(CASES["gaussian"].expected[name], rel=1e-12), "gaussian")


def test_variance_effect_on_fixed_target_is_undefined():
    with pytest.raises(md.Undefined, match="no variance"):
        md.variance_effect(CASES["gaussian"].system.do({"x": 1}), **PAIR)


def test_non_normal_initial_distribution_selects_grid():
    effect = md.transfer_entropy(CASES["grid"].system, **PAIR, initial={"x": 0, "y": stats.logistic()})
    assert (effect.value, effect.method) == (pytest.approx(math.pi**2 / 6, rel=1e-4), "grid")


def test_support_table_is_current():
    script = runpy.run_path(str(DOCS / "support_table.py"))
    assert script["format_support_table"]() in script["PAGE"].read_text("utf-8")


def test_quantifier_added_by_manual_recipe_is_computed_only_where_it_has_a_function():
    namespace = {}
    exec(re.search(r"^```py\n(.*?)^```", (DOCS / "architecture.md").read_text("utf-8"), re.M | re.S)[1], namespace)
    try:
        delayed_information = namespace["delayed_information"]
        chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], np.eye(2)), "y": ([], [0.25, 0.75])})
        assert delayed_information(chain, **PAIR).value == pytest.approx(stats.entropy([0.25, 0.75]))
        nonlinear = md.SDE({"x": "y - x^3", "y": "-y"}, {"x": 1, "y": 1})
        for system in (nonlinear, CASES["gaussian"].system, CASES["master_equation"].system):
            with pytest.raises(md.Unsupported, match="no function for this quantifier"):
                delayed_information(system, **PAIR)
    finally:
        del RESPONSE_FUNCTIONS[namespace["DelayedInformation"]]
