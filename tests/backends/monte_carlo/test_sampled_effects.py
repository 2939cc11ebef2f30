"""Sampled effects cover the exact ones, and meet the tolerance."""

import math

import numpy as np
import pytest

import markovdce as md

UPDATES = ["synchronous", "asynchronous"]
PAIR = {"source": "y", "target": "x"}
SAMPLED = {"method": "monte_carlo", "tolerance": 0.1}
RULES = "x, y & !z | x & z\ny, !x | w\nz, x & y\nw, w\n"
FLOWS = ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow", "frozen_source_flow"]


@pytest.fixture
def load_rules(tmp_path):
    def load_text(text, **options):
        (tmp_path / "model.bnet").write_text(text)
        return md.load(tmp_path / "model.bnet", **options)

    return load_text


def create_table_chain(seed=0, **options):
    """Return a chain of random tables with 3, 2 and 5 values, or with the given `parents`."""
    rng, sizes = np.random.default_rng(seed), {"x": 3, "y": 2, "z": 5}
    parents = options.pop("parents", {"x": ["y", "z"], "y": ["x", "y"], "z": ["x"]})
    mechanisms = {
        name: (items, rng.dirichlet([0.5] * sizes[name], [sizes[item[0]] for item in items]))
        for name, items in parents.items()
    }
    return md.MarkovChain.from_mechanisms(sizes, mechanisms, **options)


def assert_covers(function, *arguments, **keywords):
    sampled, exact = function(*arguments, **keywords, **SAMPLED), function(*arguments, **keywords, method="exact")
    assert (sampled.method, exact.method, sampled.unit) == ("monte_carlo", "chain", exact.unit)
    assert np.all(abs(sampled.value - exact.value) <= sampled.error + 1e-12)
    assert sampled.error <= 0.1 * max(np.max(abs(sampled.value)), 1 if sampled.unit == "dimensionless" else 0.2)
    return exact.value


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("horizon", [None, 2])
def test_effects_table_covers_exact_values(load_rules, update, horizon):
    chain = load_rules(RULES, noise=0.1, update=update)
    arguments = chain, [*FLOWS, "average_causal_effect"], horizon, 2
    sampled, exact = md.effects(*arguments, **SAMPLED), md.effects(*arguments, method="exact")
    labels = ["source", "target", "quantifier", "horizon", "unit"]
    assert sampled[labels].equals(exact[labels])
    assert set(sampled.method) == {"monte_carlo"}
    assert (abs(sampled.value - exact.value) <= sampled.error + 1e-12).mean() >= 0.98
    assert (sampled.error <= 0.1 * np.maximum(abs(sampled.value), 0.1 / math.log(2))).all()


@pytest.mark.parametrize("name", [*FLOWS, "average_causal_effect", "variance_effect"])
@pytest.mark.parametrize("options", [{}, {"update": "asynchronous", "rates": {"x": 0.5, "z": 2}}], ids=UPDATES)
def test_effect_on_multivalued_tables_covers_exact_value(name, options):
    assert_covers(getattr(md, name), create_table_chain(**options), **PAIR)


@pytest.mark.parametrize(
    "arguments",
    [
        {"given": "z"},
        {"history": 2},
        {"horizon": (1, 3)},
        {"horizon": 0},
        {"source": ["y", "z"]},
        {"target": ["x", "z"], "initial": "uniform"},
        {"initial": {"x": 2}},
        {"horizon": math.inf},
    ],
    ids=str,
)
def test_transfer_entropy_arguments_cover_exact_value(arguments):
    assert_covers(md.transfer_entropy, create_table_chain(), **PAIR | arguments)


@pytest.mark.parametrize("name", ["transfer_entropy", "liang_kleeman_flow", "average_causal_effect"])
def test_effect_with_lagged_and_instantaneous_parents_covers_exact_value(name):
    chain = create_table_chain(parents={"x": [("y", -2), ("z", 0)], "y": ["y"], "z": ["y", "x"]})
    assert assert_covers(getattr(md, name), chain, **PAIR)


def test_effect_of_source_that_do_draws_at_random_covers_exact_value(load_rules):
    chain = load_rules(RULES, noise=0.1, update="asynchronous").do({"y": [0.5, 0.5]})
    assert assert_covers(md.transfer_entropy, chain, **PAIR)


def test_rate_for_several_targets_covers_exact_value():
    chain = create_table_chain(update="asynchronous")
    assert_covers(md.frozen_source_flow, chain, source="y", target=["x", "z"])
    assert_covers(md.average_causal_effect, chain, source="y", target=["x", "z"])


@pytest.mark.parametrize("update", UPDATES)
def test_long_run_effect_without_noise_covers_exact_value(load_rules, update):
    chain = load_rules("x, x | y & !z\ny, y & !z\nz, z | y\n", update=update)
    assert assert_covers(md.average_causal_effect, chain, **PAIR, horizon=math.inf, initial="uniform")


def test_variance_effect_at_finite_horizon_covers_exact_value():
    assert_covers(md.variance_effect, create_table_chain(), **PAIR, horizon=2, initial="uniform")


@pytest.mark.parametrize("distinction", ["mean", "variance", "entropy", "kl", "js", "total_variation", "wasserstein"])
def test_dce_covers_exact_value(distinction):
    variations = [md.Variation({"y": 0}, {"y": 1}), md.Variation({"z": 0, "x": 1}, {"z": 4, "x": 1}, weight=3)]
    assert_covers(md.dce, create_table_chain(), variations, target="x", distinction=distinction)


def test_dce_compares_systems_in_the_long_run():
    variation = md.Variation("uniform", "uniform", alternative_system=create_table_chain(seed=1))
    assert_covers(md.dce, create_table_chain(), variation, target="x", distinction="mean", horizon=math.inf)


@pytest.mark.parametrize(
    ("update", "horizon"), [("synchronous", (1, 3)), ("asynchronous", 2), ("asynchronous", "rate")]
)
def test_same_noise_covers_quantile_coupling(load_rules, update, horizon):
    start = {"x": 0, "y": 0, "z": 0, "w": 1}
    chain, variation = load_rules(RULES, noise=0.2, update=update), md.Variation(start, start | {"y": 1})
    assert assert_covers(md.dce, chain, variation, target="x", distinction="same_noise", horizon=horizon)


def test_dce_rejects_different_initial_targets():
    with pytest.raises(md.Undefined, match="different initial distributions"):
        md.dce(create_table_chain(), md.Variation({"x": 0}, {"y": 1}), target="x", **SAMPLED)


@pytest.mark.parametrize(
    "arguments",
    [
        {"targets": ["x", "z"], "given": {"y": 1}},
        {"targets": [("x", 2), ("y", 0)], "do": {("z", 1): 3}, "given": {("y", 3): 0, ("x", 0): [0, 2]}},
        {"targets": [("x", 2)], "do": {"y": [0.2, 0.8]}, "start": "uniform"},
    ],
    ids=["long run", "timed", "permanent do"],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"update": "asynchronous"}, {"parents": {"x": [("y", -2), ("z", 0)], "y": ["y"], "z": ["y", "x"]}}],
    ids=[*UPDATES, "offsets"],
)
def test_query_covers_exact_distribution(arguments, options):
    chain = create_table_chain(**options)
    sampled, exact = md.query(chain, **arguments, **SAMPLED), md.query(chain, **arguments, method="exact")
    assert (sampled.method, sampled.variables) == ("monte_carlo", exact.variables)
    assert abs(sampled.to_numpy() - exact.to_numpy()).max() <= sampled.error <= 0.1 * sampled.to_numpy().max()


def test_query_gives_absorption_probabilities_of_a_race(load_rules):
    chain = load_rules("x, x | !y\ny, y | !x\n", update="asynchronous", rates={"x": 3})
    fates = md.query(chain, ["x", "y"], start={"x": 0, "y": 0}, **SAMPLED)
    assert abs(fates.to_numpy() - [[0, 0.25], [0.75, 0]]).max() <= fates.error < 0.01


def test_query_gives_absorption_probabilities_of_random_tables():
    walk = np.array([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]])
    fates = md.query(md.MarkovChain.from_mechanisms({"x": 4}, {"x": (["x"], walk)}), ["x"], start={"x": 1}, **SAMPLED)
    assert abs(fates.to_numpy() - [2 / 3, 0, 0, 1 / 3]).max() <= fates.error


def test_query_averages_over_a_cycle(load_rules):
    average = md.query(load_rules("x, !y\ny, x\n"), ["x", "y"], start={"x": 0, "y": 0}, **SAMPLED)
    assert abs(average.to_numpy() - 0.25).max() <= average.error


def test_probabilistic_rules_cover_exact_value(load_rules):
    text = "targets, factors, probabilities\nx, y, 0.5\nx, !x, 0.3\nx, x & y, 0.2\ny, !x, 0.9\ny, y, 0.1\n"
    assert assert_covers(md.ay_polani_flow, load_rules(text, noise=0.05), **PAIR)


def test_effects_repeat_at_any_n_jobs_and_change_with_seed(load_rules):
    chain = load_rules(RULES, noise=0.1, update="asynchronous")
    first, second, other = (md.effects(chain, **SAMPLED, **extra) for extra in ({}, {"n_jobs": 2}, {"seed": 1}))
    assert first.equals(second)
    assert not first.value.equals(other.value)


def test_auto_samples_large_model_and_exact_does_not(load_rules):
    chain = load_rules("".join(f"x{index}, x{(index + 1) % 150}\n" for index in range(150)), noise=0.2)
    effect = md.transfer_entropy(chain, source="x1", target="x0")
    assert effect.method == "monte_carlo"
    assert abs(effect.value - math.log(2) - 0.2 * math.log(0.2) - 0.8 * math.log(0.8)) <= effect.error
    with pytest.raises(md.TooLarge):
        md.transfer_entropy(chain, source="x1", target="x0", method="exact")
    with pytest.raises(md.TooLarge, match="bias of its estimate cannot be bounded"):
        md.causation_entropy(chain, source="x1", target="x0")
    with pytest.raises(md.NotConverged, match="tolerance=1e-09"):
        md.transfer_entropy(chain, source="x1", target="x0", tolerance=1e-9)


def test_asynchronous_ring_of_many_nodes_matches_erlang_distribution(load_rules):
    chain = load_rules("".join(f"x{index}, x{(index + 1) % 140}\n" for index in range(140)), update="asynchronous")
    effect = md.average_causal_effect(chain, source="x1", target="x0", horizon=0.5, initial="uniform", **SAMPLED)
    assert abs(effect.value - 0.5 * math.exp(-0.5)) <= effect.error  # exactly one jump back along the ring


@pytest.mark.parametrize(
    "text",
    ["x, y\ny, x | y & z\nz, z & x | y\n", "x, !x\ny, !y\nz, x & y\n"],
    ids=["bistable", "relative phase"],
)
def test_ensemble_that_does_not_mix_raises_not_converged(load_rules, text, monkeypatch):
    monkeypatch.setattr("markovdce._estimators.mixing.MAX_MIXING_OPERATION_COUNT", 1e8)
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.effects(load_rules(text, noise=1e-10), **SAMPLED)


def test_metastable_start_is_not_reported_as_long_run(load_rules, monkeypatch):
    monkeypatch.setattr("markovdce._estimators.mixing.MAX_MIXING_OPERATION_COUNT", 1e8)
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.query(load_rules("x, x\ny, x\n", noise=1e-10), ["y"], start={"x": 0, "y": 0}, **SAMPLED)


def test_input_without_noise_has_no_stationary_distribution(load_rules):
    with pytest.raises(md.Undefined, match="'w' never changes"):
        md.transfer_entropy(load_rules(RULES), **PAIR, **SAMPLED)


def test_long_history_is_unsupported():
    with pytest.raises(md.Unsupported, match="bias cannot be bounded"):
        md.transfer_entropy(create_table_chain(), **PAIR, history=30, **SAMPLED)


def test_chain_defined_by_matrix_is_unsupported():
    with pytest.raises(md.Unsupported, match="defined by a matrix"):
        md.transfer_entropy(md.MarkovChain(np.full((4, 4), 0.25), {"x": 2, "y": 2}), **PAIR, **SAMPLED)


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_long_run_detects_start_in_isolated_fixed_point(tmp_path, update):
    """The alternating pattern is a fixed point, and every other state ends with all x at 0."""
    pattern = {f"x{index}": index % 2 for index in range(30)}
    condition = " & ".join(name if level else f"!{name}" for name, level in pattern.items())
    rules = [f"{name}, {condition if level else 0}" for name, level in pattern.items()]
    (path := tmp_path / "isolated.bnet").write_text("\n".join([*rules, "y, x1"]))
    chain = md.load(path, noise={"y": 0.1}, update=update)
    start, adjacent_start = (md.InitialCondition(pattern | {"x1": level}, rest=0) for level in (1, 0))
    assert md.query(chain, ["y"], start=start, method="exact").mean("y") == pytest.approx(0.9)
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.query(chain, ["y"], start=start, method="monte_carlo")
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.average_causal_effect(
            chain, source="x1", target="y", initial=adjacent_start, horizon=math.inf, method="monte_carlo"
        )
    sampled = md.query(chain, ["y"], start=adjacent_start, method="monte_carlo")
    assert abs(sampled.mean("y") - 0.1) <= sampled.error
