"""Effects on deterministic models, against closed forms."""

import math
import tarfile

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import linalg, stats

import markovdce as md
from markovdce._cli import main

PAIR = {"source": "y", "target": "x"}
# x(t) = y(0)^2 (exp(-t) - exp(-2 t))
QUADRATIC = md.ODE({"x": "y^2 - x", "y": "-y"}, start={"x": 0, "y": 3})
ISOMERIZATION = md.ReactionNetwork({"f": "y -> x @ 2", "r": "x -> y @ 1"}, start={"y": 1.5})


def assert_covers(effect, expected, max_error=1e-5):
    assert effect.method == "trajectory"
    assert np.abs(effect.value - expected).max() <= effect.error <= max_error


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"horizon": 1}, 6 * (math.exp(-1) - math.exp(-2))),
        ({"horizon": 1, "values": "derivative", "initial": {"y": 1}}, 2 * (math.exp(-1) - math.exp(-2))),
        ({"horizon": (1, 2), "values": (1, 2)}, 3 * (np.exp([-1, -2]) - np.exp([-2, -4]))),
        ({}, 6),
        ({"values": (1, 2)}, 3),
        ({"horizon": 0}, 0),
        ({"horizon": math.inf}, 0),
    ],
)
def test_average_effect_matches_closed_form(arguments, expected):
    assert_covers(md.average_causal_effect(QUADRATIC, **PAIR, **arguments), expected)


@pytest.mark.parametrize("seed", range(3))
def test_all_pairs_match_matrix_exponential(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    matrix = rng.normal(size=(6, 6)) * (rng.random((6, 6)) < 0.4) - np.diag(10 ** rng.uniform(0, 4, 6))
    drift = {
        x: " + ".join(f"({a})*{y}" for a, y in zip(row, names, strict=True))
        for x, row in zip(names, matrix, strict=True)
    }
    table = md.effects(md.ODE(drift, start=dict.fromkeys(names, 1)), "average_causal_effect", [0.1, 2])
    assert len(table) == 60
    for row in table.itertuples():
        expected = linalg.expm(matrix * row.horizon)[names.index(row.target), names.index(row.source)]
        assert abs(row.value - expected) <= row.error + 1e-15 <= 1e-5


def test_long_run_effect_keeps_conserved_total():
    assert_covers(md.average_causal_effect(ISOMERIZATION, **PAIR, horizon=math.inf), 2 / 3)


def test_long_run_includes_slow_mode():
    model = md.ODE({"x": "1e-6*(y - x)", "y": "0", "z": "-1e3*z"}, start={"x": 0, "y": 1, "z": 1})
    assert_covers(md.average_causal_effect(model, source="y", target=["x", "z"], horizon=math.inf), [1, 0])


def test_derivative_includes_shift_of_state_dependent_switch():
    model = md.ODE({"x": "where(y > 1, 1, 0)", "y": "-y"}, start={"x": 0, "y": 2})  # x(5) = log y(0)
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=5), 0.5, 1e-4)


@pytest.mark.parametrize(
    ("drift", "expected"),
    [("max(y, 0)", 2), ("min(y, 0)", 0), ("abs(y)", 2), ("(y > 0)*y", 2), ("max(y - t, 0) + y", 2)],
)
def test_derivative_on_switch_is_one_sided(drift, expected):
    model = md.ODE({"x": drift, "y": "0"}, start={"x": 1, "y": 0})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=2), expected, 1e-4)


def test_derivative_with_rounding_errors_at_kink():
    model = md.ODE({"x": "abs(y - z)", "y": "0.3*(z - y)", "z": "0.7*y - 0.7*z"}, start={"x": 0, "y": 1, "z": 0})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=1000), 1, 1e-4)


def test_derivative_while_sliding_along_boundary():
    model = md.ODE({"x": "y", "y": "-1"}, start={"x": 0, "y": 2}, bounds={"y": (0, 9)})  # x(5) = y(0)^2 / 2
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=5), 2, 1e-4)


@pytest.mark.parametrize("min_sparse_size", [0, 150])
def test_all_pairs_of_large_stiff_system_match_matrix_exponential(min_sparse_size, monkeypatch):
    monkeypatch.setattr("markovdce._models.deterministic.variational._MIN_SPARSE_SIZE", min_sparse_size)
    rng, size = np.random.default_rng(min_sparse_size), 30
    matrix = 10 ** rng.uniform(-2, 4, (size, size)) * (rng.random((size, size)) < 0.2)
    matrix -= np.diag(matrix.sum(axis=0))
    drift = {i: " + ".join(f"({a})*x{j}" for j, a in enumerate(row) if a) for i, row in enumerate(matrix)}
    model = md.ODE({f"x{i}": text for i, text in drift.items()}, start={f"x{i}": 1 for i in drift})
    table = md.effects(model, "average_causal_effect", [0.001, 2])
    expected = np.stack([linalg.expm(matrix * t).T[~np.eye(size, dtype=bool)] for t in (0.001, 2)], axis=1).ravel()
    assert (np.abs(table["value"] - expected) <= table["error"] + 1e-15).all()
    assert table["error"].max() < 1e-4


def test_all_pairs_of_system_that_becomes_stiff(monkeypatch):
    monkeypatch.setattr("markovdce._models.deterministic.variational._MAX_BAND_OPERATION_COUNT", 0)
    model = md.ODE({"x": "1e6*t^2*(y - x)", "y": "0"}, start={"x": 0, "y": 1})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=1), 1)


def test_derivative_includes_brief_pulse():
    model = md.ODE({"x": "where(t > 50 and t < 50.01, y, 0)", "y": "0"}, start={"x": 0, "y": 2})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=100), 0.01)


def test_rule_is_target_but_not_source():
    model = md.ODE({"x": "0", "y": "-y"}, start={"y": 3}).do({"x": "y^2"})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=1), 6 * math.exp(-2))
    assert_covers(md.average_causal_effect(model, **PAIR), -12)
    assert md.effects(model, "average_causal_effect", 1)["source"].tolist() == ["y"]
    with pytest.raises(md.Undefined, match="no initial value of its own"):
        md.average_causal_effect(model, source="x", target="y", horizon=1)


def test_fixed_source_has_no_effect():
    for values in (None, (0, 1)):
        assert md.average_causal_effect(QUADRATIC.do({"y": 1}), **PAIR, values=values, horizon=1).value == 0


def test_map_derivative_follows_chain_rule():
    model = md.Map({"x": "y^2 + x/2", "y": "y/2"}, start={"x": 0, "y": 0.6})
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=2), 0.9)
    assert_covers(md.average_causal_effect(model, **PAIR, horizon=math.inf), 0)


def test_chaotic_map_does_not_converge():
    model = md.Map({"x": "y", "y": "4*y*(1 - y)"}, start={"x": 0, "y": 0.3})
    with pytest.raises(md.NotConverged, match="chaotic"):
        md.average_causal_effect(model, **PAIR, values=(0.3, 0.4), horizon=200)


def test_dce_compares_parameters_and_same_noise():
    variation = md.Variation({"y": 1}, {"y": 2})
    effect = md.dce(QUADRATIC, variation, target="x", distinction="same_noise", horizon=1)
    assert_covers(effect, (3 * (math.exp(-1) - math.exp(-2))) ** 2)
    variation = md.Variation({}, {}, alternative_system=ISOMERIZATION.with_equations({"f": "@ 1"}))
    assert_covers(md.dce(ISOMERIZATION, variation, target="x", distinction="mean", horizon=math.inf), -0.25)
    with pytest.raises(md.Undefined):
        md.dce(QUADRATIC, md.Variation({"x": 0}, {"x": 1}), target="x", distinction="mean", horizon=1)


def test_screen_starts_from_model_start():
    table = md.screen_interventions(ISOMERIZATION, [{"y": 1}], target="x", horizon=1)
    assert table["baseline"].item() == pytest.approx(1 - math.exp(-3), abs=table["error"].item())
    assert table["value"].item() == pytest.approx(2 * (1 - math.exp(-1)), abs=table["error"].item())


@pytest.mark.parametrize(
    ("drift", "message"),
    [
        ({"x": "y", "y": "-x"}, "oscillates"),
        ({"x": "y", "y": "0"}, "no steady state"),
        ({"x": "y*t", "y": "0"}, "time"),
    ],
)
def test_long_run_without_steady_state_is_undefined(drift, message):
    with pytest.raises(md.Undefined, match=message):
        md.average_causal_effect(md.ODE(drift, start={"x": 0, "y": 1}), **PAIR, horizon=math.inf)


def test_information_names_system_size():
    with pytest.raises(md.Unsupported, match="system_size"):
        md.transfer_entropy(ISOMERIZATION, **PAIR)
    assert md.transfer_entropy(ISOMERIZATION.with_system_size(2), **PAIR, horizon=1).method == "master_equation"


def test_random_start_is_not_replaced_by_one_trajectory():
    with pytest.raises(md.Unsupported, match="random"):
        md.average_causal_effect(QUADRATIC, **PAIR, initial={"y": stats.norm()}, method="trajectory")


def test_counting_is_fixed_at_construction():
    network = md.ReactionNetwork({"decay": "x -> @ 1"}, start={"x": 2})
    assert network.with_start({"x": 0.5}).counts_molecules
    assert not ISOMERIZATION.with_start({"y": 2}).counts_molecules


def test_system_size_rescales_rate_equations():
    reactions = {"in": "-> y @ k", "bind": "2 y -> x @ 3", "out": "x -> ; x/(1 + x)"}
    network = md.ReactionNetwork(reactions, {"k": 2}, {"y": 0.5}).pull({"x": 0.2}, 1)
    expected = network.simulate([1, 2])[["x", "y"]].to_numpy()
    for scaled in (network.with_system_size(100), network.with_system_size(10).with_system_size(100)):
        assert scaled.simulate([1, 2])[["x", "y"]].to_numpy() == pytest.approx(100 * expected, rel=1e-7)
        assert scaled.parameters == {"k": 2}


def test_linear_system_has_derivative():
    effect = md.average_causal_effect(md.LinearSDE([[-1, 1], [0, -1]], 1), **PAIR, values="derivative", horizon=2)
    assert effect.value == pytest.approx(2 * math.exp(-2))


def test_commands_choose_horizons_and_scale(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('kind = "ode"\ndrift = {x = "1000*y - x", y = "-y"}\nstart = {x = 0, y = 1}\n')
    result = CliRunner().invoke(main, ["effects", str(path)])
    assert "median time scale" in result.output
    assert ["y", "x", "0.246", "1", "0.00124"] in [line.split() for line in result.output.splitlines()]
    for command in ("screen", "describe"):
        assert CliRunner().invoke(main, [command, str(path)]).exit_code == 0


def test_command_extends_horizons_to_slow_response(tmp_path):
    """Two of the three rates are 1000, but all variables follow the slow one."""
    path = tmp_path / "model.toml"
    drift = '{x = "1 - x", y = "1000*(x - y)", z = "1000*(y - z)"}'
    path.write_text(f'kind = "ode"\ndrift = {drift}\nstart = {{x = 0, y = 0, z = 0}}\n')
    output = CliRunner().invoke(main, ["effects", str(path)]).output
    assert "most variables respond, about 0.1." in " ".join(output.split())


def test_command_omits_pairs_without_derivative(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('kind = "ode"\ndrift = {x = "(y > 0) + z - x", y = "0", z = "-z"}\nstart = {x = 0, y = 0, z = 1}\n')
    result = CliRunner().invoke(main, ["effects", str(path)])
    assert "Omitted: 1 of the pairs from 'y'" in result.output
    assert ["z", "x"] in [line.split()[:2] for line in result.output.splitlines()]
    with pytest.raises(md.NotConverged, match="of 'y' on 'x'"):
        md.effects(md.load(path), "average_causal_effect", 1)


def test_report_ranks_scaled_effects(tmp_path):
    """The derivative of x is the largest, but it is small beside x itself."""
    path, drift = tmp_path / "model.toml", '{x = "1000*y + 1e9 - x", y = "-y", z = "y - z"}'
    path.write_text(f'kind = "ode"\ndrift = {drift}\nstart = {{x = 1e9, y = 1, z = 0}}\n')
    assert CliRunner().invoke(main, ["report", str(path), "--output", str(tmp_path / "report.html")]).exit_code == 0
    assert "from y to z: 1" in (tmp_path / "report.html").read_text()


def test_effect_in_mapk_cascade_matches_libroadrunner(reference, tmp_path):
    with tarfile.open(reference / "corpora/biomodels.tar.xz") as archive:
        member = next(member for member in archive if member.name.endswith("BIOMD0000000010.xml"))
        (path := tmp_path / "mapk.xml").write_bytes(archive.extractfile(member).read())
    effect = md.average_causal_effect(md.load(path), source="MKK_PP", target="MAPK_PP", values=(10, 5), horizon=100)
    assert effect.value == pytest.approx(-1.5430357, abs=1e-7)


def test_command_uses_rate_equations_for_large_counts(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('kind = "reactions"\nreactions = {f = "y -> x @ 1", g = "x -> z @ 1"}\nstart = {y = 1e9}\n')
    result = CliRunner().invoke(main, ["effects", str(path), "--do", "z=2*x"])
    assert "distance from the stochastic means" in result.output and "Method: trajectory" in result.output


def test_screen_knocks_out_reactions():
    network = md.ReactionNetwork({"f": "y -> x @ f", "r": "x -> y @ 1"}, {"f": 2}, {"y": 1.5})
    table = md.screen_interventions(network, "reaction_knockout", target="x", horizon=1)
    assert table["intervention"].tolist() == ["f=; 0", "r=0"]  # `f` is also a parameter
    assert table["value"].tolist() == pytest.approx([0, 1.5 * (1 - math.exp(-2))])
    table = md.screen_interventions(network, [{"r": "x/2", "f": 1}, {"r": "@ 4"}], target="x")
    assert table["value"].tolist() == pytest.approx([1, 0.5])
    with pytest.raises(md.InputError, match="no reactions"):
        md.screen_interventions(QUADRATIC, "reaction_knockout")


def test_screen_command_accepts_formulas_with_commas(tmp_path):
    path = tmp_path / "model.toml"
    reactions = 'reactions = {make = "-> x @ k", lose = "x -> @ 1"}'
    path.write_text(f'kind = "reactions"\n{reactions}\nparameters = {{k = 1}}\nstart = {{x = 0.5}}\n')
    arguments = ["screen", str(path), "--intervention", "k=where(t <= 5, k, 0),lose=0", "--format", "csv"]
    result = CliRunner().invoke(main, arguments)
    assert float(result.stdout.splitlines()[1].split(",")[-4]) == pytest.approx(5.5)


def test_screen_has_separate_error_for_each_target():
    model = md.ODE({"x": "k - x", "y": "1e-15*k - y"}, {"k": 1}, start={"x": 0, "y": 0})
    row = md.screen_interventions(model, [{"k": 2}]).iloc[1]
    assert abs(row["change"] - 1e-15) <= row["error"] < 1e-22


def test_screen_continues_after_intervention_without_steady_state():
    network = md.ReactionNetwork({"make": "-> x @ 2", "lose": "x -> @ 1"}, start={"x": 0.5})
    with pytest.warns(md.Note, match="1 of 2 changes are NaN.*lose=0.*no steady state"):
        table = md.screen_interventions(network, "reaction_knockout")
    assert table["change"].tolist() == pytest.approx([-2, math.nan], nan_ok=True)
    with pytest.raises(md.Undefined, match="lose=0"):
        md.screen_interventions(network, [{"lose": 0}])


@pytest.mark.parametrize(
    ("rate", "final_rate"), [("where(t < 5000, 1, 3)", 3), ("2 + exp(-t)", 2), ("where(t < 9, 1 + sin(t), 4)", 4)]
)
def test_long_run_follows_last_timed_input(rate, final_rate):
    network = md.ReactionNetwork({"f": "y -> x @ k", "r": "x -> y @ 1"}, {"k": 1}, {"y": 1.5})
    network, fraction = network.with_parameters({"k": rate}), final_rate / (1 + final_rate)
    assert_covers(md.average_causal_effect(network, **PAIR, horizon=math.inf), fraction)
    assert md.find_steady_state(network) == pytest.approx(
        {"x": 1.5 * fraction, "y": 1.5 - 1.5 * fraction, "k": final_rate}
    )


def test_long_run_error_covers_rounding_of_stiff_jacobian():
    network = md.ReactionNetwork({"f": "y -> z @ 1e3", "r": "z -> y @ 1e3", "leak": "z -> x @ 1e-9"}, start={"y": 1.5})
    assert_covers(md.average_causal_effect(network, **PAIR, horizon=math.inf), 1, max_error=1e-4)


def test_command_omits_default_horizon_after_divergence(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('kind = "reactions"\nreactions = {grow = "2 y -> 3 y + x @ 1"}\nstart = {y = 0.5}\n')
    result = CliRunner().invoke(main, ["effects", str(path), "--source", "y", "--format", "csv"])
    assert "Omitted: the horizons from 10 on" in result.stderr
    # x(t) = y(t) - y(0), where y(t) = y(0) / (1 - t y(0))
    assert float(result.stdout.splitlines()[-1].split(",")[4]) == pytest.approx(1 / (1 - 0.5) ** 2 - 1)
