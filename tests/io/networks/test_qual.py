import itertools
import operator

import numpy as np
import pytest

import markovdce as md


def format_model(max_levels, terms, default=0, inputs=""):
    """Return a document in which `terms`, pairs of a level and a condition, determine x."""
    species = "".join(f'<q:qualitativeSpecies q:id="{x}" q:maxLevel="{level}"/>' for x, level in max_levels.items())
    functions = "".join(
        f'<q:functionTerm q:resultLevel="{level}"><math xmlns="http://www.w3.org/1998/Math/MathML">{condition}</math>'
        "</q:functionTerm>"
        for level, condition in terms
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" xmlns:q="http://www.sbml.org/sbml/level3/version1/qual/version1">
<model><q:listOfQualitativeSpecies>{species}</q:listOfQualitativeSpecies><q:listOfTransitions><q:transition>
<q:listOfInputs>{inputs}</q:listOfInputs><q:listOfOutputs><q:output q:qualitativeSpecies="x"/></q:listOfOutputs>
<q:listOfFunctionTerms><q:defaultTerm q:resultLevel="{default}"/>{functions}</q:listOfFunctionTerms>
</q:transition></q:listOfTransitions></model></sbml>"""


def apply(tag, *arguments):
    elements = (f"<cn>{x}</cn>" if isinstance(x, int) else x if x[0] == "<" else f"<ci> {x} </ci>" for x in arguments)
    return f"<apply><{tag}/>{''.join(elements)}</apply>"


def get_next_distribution(chain, **state):
    return chain.propagate(state, 1).marginal("x").to_numpy()


pytestmark = pytest.mark.filterwarnings("ignore::markovdce.Note")


@pytest.mark.parametrize(
    ("condition", "definition"),
    [
        *((apply(tag, "a", "b"), getattr(operator, tag[:2])) for tag in ("eq", "neq", "geq", "gt", "leq", "lt")),
        (apply("lt", 0, "a", "threshold"), lambda a, _: 0 < a < 2),
        (apply("xor", "a", apply("eq", "b", 3), "<true/>"), lambda a, b: (a > 0) == (b == 3)),
        (
            apply("implies", apply("not", "a"), apply("or", "<false/>", apply("gt", "b", 1))),
            lambda a, b: a > 0 or b > 1,
        ),
    ],
    ids=range(9),
)
def test_read_sbml_qual_evaluates_conditions(load_text, condition, definition):
    inputs = '<q:input q:id="threshold" q:qualitativeSpecies="a" q:thresholdLevel="2"/>'
    chain = load_text("net.sbml", format_model({"a": 2, "b": 3, "x": 1}, [(1, condition)], inputs=inputs))
    for a, b in itertools.product(range(3), range(4)):
        assert get_next_distribution(chain, a=a, b=b, x=0)[1] == definition(a, b)


def test_read_sbml_qual_moves_one_level_and_spreads_noise_uniformly(load_text):
    text = format_model({"x": 3, "a": 2}, [(3, apply("eq", "a", 2)), (0, apply("eq", "a", 0))], default=1)
    chain = load_text("net.xml", text.encode("utf-16"), noise={"x": 0.3})
    for a, x in itertools.product(range(3), range(4)):
        expected = np.where(np.arange(4) == x + np.sign([0, 1, 3][a] - x), 0.7, 0.1)
        assert get_next_distribution(chain, a=a, x=x) == pytest.approx(expected)


def test_read_sbml_qual_matches_bnet_at_any_depth(load_text):
    condition = "<apply><not/>" * 5001 + apply("and", "b", apply("eq", "a", 0)) + "</apply>" * 5001
    options = {"noise": 0.1, "update": "asynchronous", "rates": {"b": 2}}
    qual = load_text("net.sbml", format_model({"b": 1, "x": 1, "a": 1}, [(1, condition)]), **options)
    assert np.array_equal(qual.generator.toarray(), load_text("net.txt", "x, a | !b", **options).generator.toarray())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_model({"x": 1}, [(2, "<true/>")]), "resultLevel in the transition of 'x' is '2'"),
        (format_model({"x": 1}, [(1, apply("eq", "X", 1))]), "Unknown species 'X'.*Did you mean 'x'"),
        (format_model({"x": 1}, [(1, apply("plus", "x", 1))]), "<plus>"),
        (format_model({"x": 1}, [(1, apply("not", "x", "x"))]), "cannot take 2 arguments"),
        (format_model({"x": 10**6}, []), "maxLevel of 'x'"),
        (format_model({"x": 1}, [])[:-20], "not valid XML"),
        (
            format_model({"x": 1}, [], inputs='<q:input q:qualitativeSpecies="x" q:transitionEffect="consumption"/>'),
            "Petri",
        ),
    ],
    ids=range(7),
)
def test_read_sbml_qual_reports_errors(load_text, text, message):
    with pytest.raises(md.InputError, match=message):
        load_text("net.sbml", text)
