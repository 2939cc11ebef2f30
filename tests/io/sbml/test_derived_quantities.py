"""Stoichiometry formulas, conversion factors, rateOf, reaction ids, constraints and compartments that jump."""

import math
import pickle

import pytest
from click.testing import CliRunner
from support.sbml import format_event, format_list, format_mathml, format_rule, simulate_value

import markovdce as md
from markovdce._cli import main

E = math.e
NAMED_PRODUCT = '<speciesReference species="B"', '<speciesReference id="n" species="B"'
OUTPUT = "</listOfParameters>", '<parameter id="y" constant="false"/></listOfParameters>'


def compute_effect(model, source="A", target="B", horizon=1, **options):
    arguments = {"source": source, "target": target, "horizon": horizon, "method": "trajectory"}
    return md.average_causal_effect(model, **arguments, **options).value


def test_constant_stoichiometry_is_parameter(load_model):
    model = load_model(edit=NAMED_PRODUCT).with_parameters({"n": 2})
    assert model.reactions["decay"].startswith("A -> 2 B")
    assert simulate_value(model.with_equations({"decay": "@ 2"}), "B") == pytest.approx(6 * (1 - E**-2))
    assert md.discretize(model).stationary().mean("B") == pytest.approx(12)


def test_variable_stoichiometry_changes_effects_and_has_no_stochastic_model(load_model):
    model = load_model(edit=NAMED_PRODUCT, rules=format_rule("assignment", "n", "A"))
    assert simulate_value(model, "B") == pytest.approx(4.5 * (1 - E**-2))
    assert compute_effect(model) == pytest.approx(3 * (1 - E**-2), rel=1e-4)
    assert md.find_steady_state(model)["B"] == pytest.approx(4.5)
    assert simulate_value(model.with_system_size(10), "B") == pytest.approx(45 * (1 - E**-2))
    for convert in (md.discretize, md.linearize_model, md.ReactionNetwork.to_sde):
        with pytest.raises(md.Undefined, match="variable stoichiometry"):
            convert(model)


def test_conversion_factor_scales_changes_but_not_flux(load_model):
    model = load_model("A * cell", edit=('id="B"', 'id="B" conversionFactor="k"')).with_parameters({"k": 5})
    row = model.simulate([1], fluxes=True, parameters=True).iloc[0]
    assert row[["A", "B", "decay", "k", "cell"]].tolist() == pytest.approx([3 / E, 15 * (1 - 1 / E), 6 / E, 5, 2])
    assert compute_effect(model, horizon=math.inf) == pytest.approx(5, rel=1e-4)
    with pytest.raises(md.Undefined, match="conversion factor"):
        md.discretize(model)


@pytest.mark.parametrize(("formula", "factor"), [("rateOf(B)", 1), ("decay", 2)])
def test_rate_in_formula_follows_interventions(load_model, formula, factor):
    model = load_model(edit=OUTPUT, rules=format_rule("assignment", "y", formula))
    variants = model, model.do({"A": 5}), model.with_equations({"decay": "@ 2"}), pickle.loads(pickle.dumps(model))
    expected = [factor * value for value in (3 / E, 5, 6 / E**2, 3 / E)]
    assert [simulate_value(variant, "y") for variant in variants] == pytest.approx(expected)
    assert simulate_value(model.with_system_size(10), "y") == pytest.approx(expected[0])
    assert compute_effect(model, target="y") == pytest.approx(factor / 2 / E, rel=1e-4)  # A is counted, in size 2


def test_do_rejects_reaction_id(load_model):
    model = load_model(edit=OUTPUT, rules=format_rule("assignment", "y", "decay"))
    with pytest.raises(md.InputError, match="with_equations"):
        model.do({"decay": 0})
    assert simulate_value(model.with_equations({"decay": "; 0"})) == 3


def test_simulate_notes_violated_constraint(load_model):
    message = '<message><p xmlns="http://www.w3.org/1999/xhtml">A is <b>low</b></p></message>'
    model = load_model(
        extra_xml=format_list("Constraints", f"<constraint>{format_mathml('A > 1')}{message}</constraint>")
    )
    assert simulate_value(model) == pytest.approx(3 / E)
    with pytest.warns(md.Note, match="A > 1 is violated at time 2,.* A is low"):
        model.simulate([1, 2, 3])


def test_output_undefined_at_time_zero_blocks_nothing(load_model):
    model = load_model(edit=OUTPUT, rules=format_rule("assignment", "y", "B / (3 - A)"))
    with pytest.warns(md.Note, match="'y' is NaN or infinite"):
        assert model.simulate([0, 1])["y"].tolist() == pytest.approx([math.nan, 1], nan_ok=True)
    assert compute_effect(model, target="y") == pytest.approx(0.5 / (3 - 3 / E), rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"rules": format_rule("assignment", "cell", "piecewise(2, time < 0.5, 4)")},
        {"extra_xml": format_event("time > 0.25", "cell", "4", delay="0.25")},
        {"extra_xml": format_event("time > 0.5", "k", "2"), "rules": format_rule("assignment", "cell", "2 * k")},
    ],
)
def test_compartment_jump_conserves_amounts(load_model, options):
    model = load_model("A * cell", edit=('"item"', '"mole"'), **options)
    assert (simulate_value(model), simulate_value(model, amounts=True)) == pytest.approx((1.5 / E, 6 / E))
    assert simulate_value(model.do({"A": 1}), "B") == pytest.approx((1 + 2) / 4)
    assert compute_effect(model) == pytest.approx((1 - 1 / E) / 2, rel=1e-4)
    for convert in (md.find_steady_state, md.ReactionNetwork.to_ode):
        with pytest.raises(md.Undefined, match=r"event|jumps"):
            convert(model)


def test_timed_intervention_on_compartment_conserves_amounts(load_model):
    model = load_model().with_parameters({"cell": "where(t < 0.5, cell, 4)"})
    assert simulate_value(model) == pytest.approx(1.5 / E)
    assert simulate_value(model.with_parameters({"cell": 1})) == pytest.approx(6 / E)


def test_effect_rejects_random_event_order_unless_events_commute(load_model):
    def load_events(*formulas):
        events = "".join(format_event("time > 0.5", "A", formula) for formula in formulas)
        events = events.replace("</listOfEvents><listOfEvents>", "").replace('Time="true"', 'Time="false"')
        return load_model(extra_xml=events.replace("</delay>", f"</delay><priority>{format_mathml('1')}</priority>"))

    expected = 1 - E**-0.5 + 6 * (E**-0.5 - 1 / E)
    assert compute_effect(load_events("2 * A", "3 * A")) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(md.Undefined, match="random order"):
        compute_effect(load_events("2 * A", "A + 1"))


def test_knockout_screen_omits_compartment(load_model):
    model = load_model(rules=format_rule("rate", "cell", "1"), edit=('"item"', '"mole"'))
    table = md.screen_interventions(model, "knockout", target="B", horizon=1)
    assert table["intervention"].tolist() == ["A=0", "B=0"]
    assert table["baseline"].tolist() == pytest.approx([2 * (1 - 1 / E)] * 2)
    with pytest.raises(md.InputError, match="compartment 'cell' must be above 0"):
        model.do({"cell": 0})


def test_linearize_model_rejects_changing_compartment(load_model):
    with pytest.raises(md.Undefined, match="changes its size"):
        md.linearize_model(load_model(rules=format_rule("rate", "cell", "3 - cell")))


def test_read_sbml_notes_missing_values(load_model):
    with pytest.warns(md.Note, match="'B' has no initial value"):
        assert load_model(edit=(' initialAmount="0"', "")).start["B"] == 0
    with pytest.warns(md.Note, match="stoichiometry of 'A', 'B' is missing"):
        assert simulate_value(load_model(edit=(' stoichiometry="1"', ""))) == pytest.approx(3 / E)
    assert "y" not in load_model(edit=OUTPUT).parameters


def test_simulate_command_reports_fluxes_under_timed_intervention(load_model, tmp_path):
    load_model()
    arguments = ["--until", "1", "--step", "1", "--fluxes", "--parameters", "--format", "csv", "--set"]
    result = CliRunner().invoke(main, ["simulate", str(tmp_path / "model.xml"), *arguments, "k=where(t < 0.5, 0, 2)"])
    header, _, row = (line.split(",") for line in result.stdout.splitlines())
    assert header == ["repetition", "time", "A", "B", "k", "cell", "decay"]
    assert list(map(float, row[2:])) == pytest.approx([3 / E, 3 - 3 / E, 2, 2, 12 / E])
