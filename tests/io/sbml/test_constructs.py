"""Individual SBML constructs, on models with closed-form solutions."""

import math
import sys

import numpy as np
import pytest
from support.sbml import format_event, format_list, format_mathml, format_rule, simulate_value

import markovdce as md


def test_read_sbml_converts_concentrations_amounts_and_counts(load_model):
    model = load_model()
    assert (simulate_value(model), simulate_value(model, amounts=True)) == pytest.approx((3 / math.e, 6 / math.e))
    assert simulate_value(model.with_parameters({"cell": 4})) == pytest.approx(1.5 / math.e)
    assert simulate_value(model.do({"A": 5}), "B", amounts=True) == pytest.approx(10)
    chain = md.discretize(model)
    assert chain.propagate(chain.start, 1).variance("A") == pytest.approx(6 / math.e * (1 - 1 / math.e))


def test_cut_in_compartment_preserves_mean(load_model):
    """Under the pull, the count of A is Poisson distributed with mean 2 × 3 × 1/2."""
    for rate in ("; k * A * cell", "@ k"):
        model = load_model().with_equations({"decay": rate}).pull({"A": 3}, strength=1)
        assert simulate_value(md.cut(model, source="A", target="B"), "B", amounts=True) == pytest.approx(3)


def test_simulate_growing_compartment_dilutes_species(load_model):
    model = load_model(rules=format_rule("rate", "cell", "cell"))
    assert (simulate_value(model), simulate_value(model, amounts=True)) == pytest.approx((3 / math.e**2, 6 / math.e))
    with pytest.raises(md.Undefined, match="changes its size"):
        md.discretize(model)


def test_read_sbml_supports_boundary_species_local_parameters_and_rules(load_model):
    assert simulate_value(load_model(boundary=True), "B") == pytest.approx(3)
    local = load_model(local='<localParameter id="k" value="2"/>')
    assert (local.parameters["decay_k"], simulate_value(local)) == (2, pytest.approx(3 / math.e**2))
    with_rule = load_model(rules=format_rule("assignment", "k", "2 * time"))
    assert (simulate_value(with_rule), simulate_value(with_rule, "k")) == pytest.approx((3 / math.e, 2))
    assert simulate_value(with_rule.do({"k": 0})) == pytest.approx(3)
    assert set(md.causal_graph(with_rule).edges) == {("k", "A"), ("k", "B"), ("A", "B")}
    assert set(md.causal_graph(load_model(rules=format_rule("assignment", "k", "2 * cell"))).edges) == {("A", "B")}


def test_with_parameters_updates_initial_assignments(load_model):
    assigned = format_list(
        "InitialAssignments", f'<initialAssignment symbol="B">{format_mathml("k + A")}</initialAssignment>'
    )
    model = load_model(extra_xml=assigned)
    changed = model.with_parameters({"k": 5}), model.with_start({"A": 1}), model.with_start({"B": 7})
    assert [variant.start["B"] for variant in (model, *changed)] == [4, 8, 2, 7]


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("log(2, 8) + log10(100) + ln(exponentiale)", 6),
        ("root(3, -8) + sqrt(9) + factorial(3)", 7),
        ("piecewise(1, A < 0, 2, A > 0 && A < 9, 3)", 2),
        ("quotient(-7, 2) + rem(-7, 2) + ceil(0.2) + max(1, 5, 2)", 2),
        ("sec(0) + arccot(1) / pi + xor(true, true, true)", 2.25),
    ],
)
def test_read_sbml_translates_mathml(load_model, formula, value):
    assert simulate_value(
        load_model(rate_law="0", rules=format_rule("assignment", "k", formula)), "k"
    ) == pytest.approx(value)


FBC = 'xmlns:fbc="http://www.sbml.org/sbml/level3/version1/fbc/version2" fbc:required="false"'
PRODUCTS = '<fbc:listOfGeneProducts><fbc:geneProduct fbc:id="g" fbc:label="g"/></fbc:listOfGeneProducts>'
RENDER = 'xmlns:render="http://www.sbml.org/sbml/level3/version1/render/version1" render:required="false"'


def test_read_sbml_rejects_package_only_if_used(load_model):
    declared = ('version="2"><model>', f'version="2" {FBC}><model fbc:strict="false">')
    with pytest.raises(md.InputError, match="package 'fbc' is not supported"):
        load_model(edit=declared, extra_xml=PRODUCTS)
    invalid = "<render:listOfGlobalRenderInformation><render:x/></render:listOfGlobalRenderInformation>"
    assert simulate_value(load_model(edit=("<sbml ", f"<sbml {RENDER} "), extra_xml=invalid)) == pytest.approx(
        3 / math.e
    )


def test_read_sbml_skips_notes_and_preserves_line_numbers(load_model):
    notes = '<model><notes><p xmlns="http://www.w3.org/1999/xhtml">心拍\n<b>µ</b>\n</p></notes><annotation/>'
    assert simulate_value(load_model(edit=("<model>", notes))) == pytest.approx(3 / math.e)
    with pytest.raises(md.InputError, match="line 3"):
        load_model(edit=("<model>", notes), rules=f"<algebraicRule>{format_mathml('k - 1')}</algebraicRule>")


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (("time > 0.5", "k", "0"), 3 * math.exp(-0.5)),
        (("time == 0.5", "A", "1"), math.exp(-0.5)),
        (("A < 2", "A", "3"), 3 / math.e * 1.5**2),
        (("time >= 0.25", "A", "A", "0.5"), 3 * math.exp(-0.5)),
        (("time > 0.5", "cell", "4"), 1.5 / math.e),
        (("A > 0", "A", "0"), 3 / math.e),
    ],
)
def test_simulate_executes_event(load_model, event, expected):
    assert simulate_value(load_model(extra_xml=format_event(*event))) == pytest.approx(expected, rel=1e-7)


def test_effect_includes_shift_of_event(load_model):
    """The decay stops when the count of A is 4, so every additional molecule of A becomes one of B."""
    model = load_model(extra_xml=format_event("A < 2", "k", "0"))
    effect = md.average_causal_effect(model, source="A", target="B", horizon=5, method="trajectory")
    assert abs(effect.value - 1) <= effect.error <= 1e-4
    assert simulate_value(model.do({"k": 1})) == pytest.approx(3 / math.e)
    assert md.find_steady_state(model)["A"] == pytest.approx(2)
    for convert in (md.discretize, md.linearize_model, md.ReactionNetwork.to_ode, md.ReactionNetwork.to_sde):
        with pytest.raises(md.Undefined, match="event"):
            convert(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": f"<algebraicRule>{format_mathml('k - 1')}</algebraicRule>"}, "algebraic rules are not"),
        ({"rate_law": "delay(A, 1)"}, "delay functions are not"),
        ({"rate_law": "rateOf(B)"}, "depend on each other in a cycle"),
        ({"edit": ("<model>", '<model conversionFactor="A">')}, "conversion factor 'A' is not a parameter"),
        ({"edit": ('level="3" version="2"><model>', 'level="3" version="2"><model><listOfX/>')}, "not valid SBML"),
        ({"rate_law": "kk * A"}, "'kk' is used in the kinetic law of 'decay'"),
        ({"rate_law": "f(A)"}, "No function 'f'"),
        ({"edit": (' value="1"', "")}, "'k' has no value"),
        ({"edit": ("</model>", "")}, "not XML"),
        ({"edit": ("<sbml ", '<!DOCTYPE s [<!ENTITY a "b">]><sbml ')}, "entity"),
        ({"edit": ("<model>", "<model>" + "<a>" * 10_000)}, "levels deep"),
    ],
)
def test_read_sbml_names_unsupported_construct(load_model, options, message):
    with pytest.raises(md.InputError, match=message):
        load_model(**options)


def test_read_sbml_without_libsbml_gives_install_command(load_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    with pytest.raises(md.Error, match=r'pip install ".*\[sbml\]"'):
        load_model()


def test_simulate_constant_species_keeps_amount_in_growing_compartment(load_model):
    edit = ('boundaryCondition="true" constant="false"', 'boundaryCondition="true" constant="true"')
    model = load_model(rules=format_rule("rate", "cell", "cell"), boundary=True, edit=edit)
    assert (simulate_value(model), simulate_value(model, amounts=True)) == pytest.approx((3 / math.e, 6))


def test_read_sbml_uses_size_of_compartment_of_dimension_zero(load_model):
    model = load_model("1.5", edit=('spatialDimensions="3"', 'spatialDimensions="0"'))
    assert (simulate_value(model), simulate_value(model, amounts=True)) == pytest.approx((2.25, 4.5))


REVERSIBLE = ('reversible="false"', 'reversible="true"')


@pytest.mark.parametrize(
    ("rate_law", "rules", "probability"),
    [
        ("A - B", "", 1 / 2),
        ("cell * (3 * k * A - B)", "", 3 / 4),
        ("-(B / 3 - A) * (2 - k) / (1 + A + B)", "", 3 / 4),
        ("A + (k - 4) * B", "", 1 / 4),
        ("2 * k", format_rule("assignment", "k", "A - B"), 1 / 2),
        ("piecewise(A - B, k > 0, 0)", "", 1 / 2),
    ],
)
def test_discretize_splits_reversible_reaction(load_model, rate_law, rules, probability):
    """Six independent molecules have a binomial distribution."""
    distribution = md.discretize(load_model(rate_law, rules, edit=REVERSIBLE)).stationary()
    expected = 6 * probability, 6 * probability * (1 - probability)
    assert (distribution.mean("B"), distribution.variance("B")) == pytest.approx(expected)


def test_to_sde_adds_noise_of_both_directions(load_model):
    sde = load_model("3 * k * A - B", edit=REVERSIBLE).to_sde().with_parameters({"k": 2})
    covariance = sde.compiled.evaluate_noise_covariance(np.array([[5.0], [7.0]]))[..., 0]
    assert covariance == pytest.approx((6 * 5 + 7) / 2**2 * np.array([[1, -1], [-1, 1]]))


@pytest.mark.parametrize("rate_law", ["(A - B)^3", "A - 1", "A * (1 - A / 3)"])
def test_discretize_rejects_ambiguous_reversible_reaction(load_model, rate_law):
    network = load_model(rate_law, edit=REVERSIBLE)
    with pytest.raises(md.Undefined, match="'decay' is reversible, and its net rate"):
        md.discretize(network)
    assert md.discretize(network.with_equations({"decay": "; A - B"})).stationary().variance("B") == pytest.approx(1.5)
    md.discretize(network.with_equations({"decay": network.reactions["decay"]}))


def test_moles_need_system_size(load_model):
    model = load_model(edit=('"item"', '"mole"'))
    assert model.is_deterministic and load_model().counts_molecules
    for convert in (md.discretize, md.ReactionNetwork.to_sde):
        with pytest.raises(md.Undefined, match="system_size"):
            convert(model)
    chain = md.discretize(model.with_system_size(10))
    assert chain.propagate(chain.start, 1).variance("A") == pytest.approx(60 / math.e * (1 - 1 / math.e))


def test_trajectory_effect_on_counts_has_unit_of_master_equation(load_model):
    arguments = {"source": "A", "target": "B", "values": (2, 6), "horizon": 1, "initial": "start"}
    for method in ("master_equation", "trajectory"):
        assert md.average_causal_effect(load_model(), **arguments, method=method).value == pytest.approx(4 - 4 / math.e)
