"""The errors of results on discretized and estimated chains, against the true values for their models."""

import math
import pickle
import re
from functools import partial

import numpy as np
import pytest
from scipy import stats
from support import error_cases
from support.commands import run_command
from support.error_cases import PAIR, compare_cells, summarize_comparisons
from support.exact_systems import create_one_way_case

import markovdce as md

LINEAR = md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1})
GENE = md.ReactionNetwork({"a": "-> y @ 1", "b": "y -> @ 1", "c": "y -> y + x @ 1", "d": "x -> @ 1"})


@pytest.fixture(scope="module")
def chain():
    return md.discretize(LINEAR, cells=12)


def create_dice_chain(seed=0, sample_count=300, size=4):
    x, y = np.random.default_rng(seed).integers(size, size=(2, sample_count))
    return md.estimate_chain({"x": x, "y": y})


def assert_covers(effect, expected, max_ratio=30):
    assert abs(effect.value - expected) <= effect.error <= max_ratio * abs(effect.value - expected)


@pytest.mark.parametrize(
    ("compare", "settings"),
    [
        (error_cases.compare_linear_sde, {"cells": 10}),
        (error_cases.compare_linear_sde, {"tolerance": 1e-2}),
        (error_cases.compare_double_well, {}),
        (error_cases.compare_phases, {"cells": 16}),
        (error_cases.compare_linear_map, {"cells": 8}),
        (error_cases.compare_network, {"tolerance": 1e-1}),
    ],
)
def test_error_covers_true_error_on_random_model(compare, settings):
    covered, finite, ratio = summarize_comparisons(list(compare(settings, np.random.default_rng(11))))
    assert (covered, finite) == (1, 1)
    assert ratio <= 30


def test_error_covers_true_error_on_random_fitted_chains():
    generators = map(np.random.default_rng, range(100, 104))
    comparisons = [x for rng in generators for x in error_cases.compare_fitted_chain({"samples": 1000}, rng)]
    covered, finite, ratio = summarize_comparisons(comparisons)
    assert covered >= 0.99 and finite == 1 and ratio <= 30


def test_effects_cover_model_values(chain):
    table = md.effects(chain, ["transfer_entropy", "variance_effect"], **PAIR)
    for row, expected in zip(table.itertuples(), (5 / 24, 1 / 2), strict=True):
        assert_covers(row, expected)
    assert md.transfer_entropy(chain, source="x", target="y").error < 1e-12


def test_effect_with_step_covers_model_value():
    case = create_one_way_case()
    effect = md.transfer_entropy(md.discretize(case.model, cells=10, step=1), **PAIR)
    assert_covers(effect, case.exact["transfer_entropy", 1])


def test_error_is_infinite_if_numerical_diffusion_dominates():
    lorenz = md.SDE({"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}, dict.fromkeys("xyz", 2))
    assert md.transfer_entropy(md.discretize(lorenz, cells=8, tolerance=1e-2), **PAIR).error == math.inf


def test_error_is_infinite_if_model_value_is_infinite():
    model = md.SDE({"x": "-x", "y": "-y"}, {"x": "1 + 0.2*tanh(y)", "y": 1})
    assert md.transfer_entropy(md.discretize(model, cells=12), **PAIR).error == math.inf


@pytest.mark.parametrize("index", [7, -1])
def test_do_and_query_cover_model_distribution(chain, index):
    value = chain.variables["y"][index]
    expected = stats.norm(value, 0.5**0.5)
    for distribution in chain.do({"y": value}).stationary(), md.query(chain, "x", do={"y": value}):
        _, true_error, error = compare_cells("do", distribution, expected)
        assert true_error <= error <= 5 * true_error


def test_error_covers_do_that_leaves_grid():
    chain = md.discretize(md.SDE({"x": "0.1*(10*y - x)", "y": "-4*y"}, {"x": 0.5, "y": 2}), cells=16)
    value = chain.variables["y"][-1]
    _, true_error, error = compare_cells("do", chain.do({"y": value}).stationary(), stats.norm(10 * value, 1.25**0.5))
    assert 1.9 < true_error <= error


def test_given_and_timed_query_cover_model_distribution(chain):
    labels = chain.variables["y"]
    width, value = labels[1] - labels[0], labels[7]
    y = stats.truncnorm(*((value + side * width / 2) / 0.5**0.5 for side in (-1, 1)), scale=0.5**0.5)
    conditional = stats.norm(y.mean() / 2, (5 / 8 + y.var() / 4) ** 0.5)  # normal up to the skewness of the cell
    results = [
        (chain.stationary().given({"y": value}), conditional),
        (md.query(chain, [("x", 0)], given={("y", 0): value}), conditional),
        (md.query(chain, [("x", 1)], do={("y", 0): value}), stats.norm(value / math.e, (0.75 - 1 / math.e**2) ** 0.5)),
    ]
    for distribution, expected in results:
        _, true_error, error = compare_cells("query", distribution, expected)
        assert true_error <= error <= 10 * true_error


def test_cut_and_dce_cover_model_values(chain):
    uncoupled = md.cut(chain, **PAIR)
    _, true_error, error = compare_cells("cut", uncoupled.stationary(), stats.norm(0, 0.5**0.5))
    assert true_error <= error <= 10 * true_error
    variation = md.Variation(chain.stationary(), chain.stationary(), reference_system=uncoupled)
    assert_covers(md.dce(chain, variation, target="x", horizon=math.inf, distinction="variance"), 1 / 4)


AUTOREGRESSION = md.Map({"x": "x/2 + y/2 + a", "y": "y/2 + b"}, noise={"a": stats.norm(), "b": stats.norm()})


@pytest.mark.parametrize(
    ("model", "step"),
    [(AUTOREGRESSION, None), (LINEAR, 0.5), (md.SDE({"x": "y - x", "y": "-y"}, {"x": "2 + tanh(y)", "y": 1}), None)],
)
def test_cut_is_rejected_if_it_changes_the_noise(model, step):
    chain = md.discretize(model, cells=6, step=step)
    for function in (md.cut, md.variance_effect, partial(md.spectral_effect, frequencies=[0.1])):
        with pytest.raises(md.Undefined, match="Call this function on the model"):
            function(chain, **PAIR)
    chain.validate_cut(["x"], ["y"])


def test_cut_is_rejected_after_saving(tmp_path):
    md.save(md.discretize(AUTOREGRESSION, cells=20), path := tmp_path / "chain.npz")
    with pytest.raises(md.Undefined, match="Call this function on the model"):
        md.cut(md.load(path), **PAIR)


def test_suggested_alternatives_to_cut_match_closed_forms():
    """The variances are 4/3 for y, 56/27 for x, 4/3 after the model's cut, and 16/9 after the chain's."""
    chain = md.discretize(AUTOREGRESSION, cells=20)
    assert md.variance_effect(AUTOREGRESSION, **PAIR).value == pytest.approx(5 / 9)
    assert md.discretize(md.cut(AUTOREGRESSION, **PAIR)).stationary().variance("x") == pytest.approx(4 / 3, rel=1e-4)
    assert md.cut(chain.nominal, **PAIR).stationary().variance("x") == pytest.approx(16 / 9, rel=1e-4)
    assert md.variance_effect(chain.nominal, **PAIR).value == pytest.approx(1 / 6, rel=1e-3)


def test_with_equations_keeps_error():
    chain = create_dice_chain().with_equations({"y": (["x"], np.full((4, 4), 0.2) + 0.2 * np.eye(4))})
    assert_covers(md.transfer_entropy(chain, **PAIR), 0)


def test_map_without_noise_has_error_of_given_cells():
    model = md.Map({"x": "2*x"}, periodic={"x": (0, 1)})
    assert md.discretize(model, cells=4).stationary().error < 1e-12


def test_effect_at_boundary_of_truncation_covers_model_value():
    chain = md.discretize(GENE)
    count = max(chain.variables["y"])
    assert_covers(md.average_causal_effect(chain, **PAIR, values=(0, count), horizon=1), count / math.e)


@pytest.mark.parametrize(("sample_count", "size"), [(300, 4), (300, 10), (20_000, 2)])
def test_independent_dice_have_no_effect_within_error(sample_count, size):
    effect = md.transfer_entropy(create_dice_chain(0, sample_count, size), **PAIR)
    assert 0 < effect.value <= effect.error < 20 * size**3 / sample_count


def test_error_covers_transitions_that_were_not_observed():
    y = np.random.default_rng(0).integers(2, size=200)
    effect = md.transfer_entropy(md.estimate_chain({"x": np.roll(y, 1), "y": y}), **PAIR)
    assert_covers(effect, math.log(2) - stats.bernoulli(0.01).entropy())  # 13% of such series have no flip


@pytest.mark.parametrize("seed", range(3))
def test_average_effect_covers_sampling_error_of_bin_means(seed):
    y = np.random.default_rng(seed).normal(size=20_000)
    effect = md.average_causal_effect(md.estimate_chain({"x": np.roll(y, 1), "y": y}, {"x": [0], "y": [0]}), **PAIR)
    assert abs(effect.value - 2 * (2 / math.pi) ** 0.5) <= effect.error < 0.05  # the standard error is 0.0085


def test_distribution_change_covers_sampling_error():
    assert_covers(md.distribution_change(create_dice_chain(1), create_dice_chain(2), target="x", history=2), 0, 100)


@pytest.mark.parametrize("kind", ["grid", "intervened", "fitted", "truncated"])
def test_save_and_pickle_keep_errors(chain, kind, tmp_path):
    original = {
        "grid": lambda: chain,
        "intervened": lambda: chain.do({"y": chain.variables["y"][7]}),
        "fitted": create_dice_chain,
        "truncated": lambda: md.discretize(GENE, tolerance=0.1),
    }[kind]()
    md.save(original, tmp_path / "chain.npz")
    for loaded in md.load(tmp_path / "chain.npz"), pickle.loads(pickle.dumps(original)):
        assert loaded.method == original.method
        for compute in (lambda x: x, lambda x: x.stationary(), lambda x: md.transfer_entropy(x, **PAIR)):
            assert compute(loaded).error == pytest.approx(compute(original).error, rel=1e-6, abs=1e-12)


def test_save_keeps_until_start_and_leak(tmp_path):
    original = md.discretize(md.ReactionNetwork({"in": "-> A @ 10"}), until=1)
    md.save(original, tmp_path / "chain.npz")
    loaded = md.load(tmp_path / "chain.npz")
    assert (loaded.leak, loaded.error) == (original.leak, original.error)
    assert loaded.propagate(loaded.start, 1).mean() == pytest.approx(10)
    for call in (
        lambda: loaded.propagate(loaded.start, 10),
        lambda: md.query(loaded, [("A", 10)], start={"A": 0}),
        lambda: md.query(loaded, "A", start={"A": 0}),
        loaded.stationary,
        lambda: md.dce(loaded, md.Variation({"A": 0}, {"A": 0}), target="A", horizon=10, distinction="mean"),
    ):
        with pytest.raises(md.Undefined, match="larger `until`"):
            call()


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (0.210322, 0.0032, "0.21 ± 0.004"),
        (208.74, 25.0, "210 ± 30"),
        (-0.004, 0.095, "0 ± 0.1"),
        (15.77, math.inf, "20 ± inf"),
        (math.inf, 0.0, "inf ± 0"),
        (np.array([1.2345, 2.3456]), 0.01, "[1.23 2.35] ± 0.01"),
    ],
)
def test_effect_prints_supported_digits(value, error, expected):
    assert repr(md.Effect(value, error, "nats")) == f"{expected} nats"


def test_distribution_and_command_print_supported_digits(tmp_path):
    chain = create_dice_chain()
    marginal = chain.stationary().marginal("x")
    assert {line.split()[-1] for line in repr(marginal).splitlines()[2:]} <= {"0.2", "0.3"}
    assert "probability ± 0.2" in marginal._repr_html_()
    md.save(chain, path := str(tmp_path / "dice.npz"))
    for arguments in ["effects", path, "--quantifier", "transfer_entropy"], ["query", path, "x"]:
        assert not re.search(r"\b0\.\d{3}", run_command(*arguments).stdout)
    assert "0: 0.2  1: 0.2" in run_command("describe", path).stdout
