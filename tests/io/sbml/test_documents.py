"""Kinds of SBML document: hierarchical models, level 1, and parameters alone."""

import math

import pytest
from support.sbml import format_list, format_mathml, simulate_value

import markovdce as md

ROOT = '<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'
LEVEL_1 = """<sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"><model name="decay">
<listOfCompartments><compartment name="cell" volume="2"/></listOfCompartments>
<listOfSpecies><species name="A" compartment="cell" initialAmount="6"/>
<species name="B" compartment="cell" initialAmount="0"/></listOfSpecies>
<listOfParameters><parameter name="y" value="0"/></listOfParameters>
<listOfRules><parameterRule name="y" formula="log(A) + sqrt(4)"/></listOfRules>
<listOfReactions><reaction name="r" reversible="false">
<listOfReactants><speciesReference species="A"/></listOfReactants>
<listOfProducts><speciesReference species="B" stoichiometry="3" denominator="2"/></listOfProducts>
<kineticLaw formula="k * A * cell"><listOfParameters><parameter name="k" value="1"/></listOfParameters></kineticLaw>
</reaction></listOfReactions></model></sbml>"""


def write_parent(path, source):
    """Write a model whose parameter k replaces that of the submodel from the file `source`."""
    path.write_text(
        f'{ROOT} {COMP}><model id="top"><listOfParameters><parameter id="k" value="2" constant="true">'
        '<comp:listOfReplacedElements><comp:replacedElement comp:submodelRef="sub" comp:idRef="k"/>'
        "</comp:listOfReplacedElements></parameter></listOfParameters>"
        '<comp:listOfSubmodels><comp:submodel comp:id="sub" comp:modelRef="other"/></comp:listOfSubmodels></model>'
        f'<comp:listOfExternalModelDefinitions><comp:externalModelDefinition comp:id="other" comp:source="{source}"/>'
        "</comp:listOfExternalModelDefinitions></sbml>"
    )
    return path


def test_read_sbml_flattens_nested_external_models(load_model, tmp_path):
    load_model()
    middle = write_parent(tmp_path / "middle file.xml", "model.xml")
    assert simulate_value(md.load(middle), "sub__A") == pytest.approx(3 / math.e**2)
    model = md.load(write_parent(tmp_path / "top.xml", "middle%20file.xml")).with_parameters({"k": 3})
    assert simulate_value(model, "sub__sub__A") == pytest.approx(3 / math.e**3)


@pytest.mark.parametrize("source", ["../model.xml", "{directory}/model.xml", "urn:model", "missing.xml", "."])
def test_read_sbml_reads_external_model_only_beside_document(load_model, tmp_path, source):
    load_model()
    (tmp_path / "inner").mkdir()
    with pytest.raises(md.InputError, match="not a file in the directory of the document"):
        md.load(write_parent(tmp_path / "inner" / "top.xml", source.format(directory=tmp_path)))


def test_read_sbml_rejects_symbolic_link_to_other_directory(load_model, tmp_path):
    load_model()
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.xml").symlink_to(tmp_path / "model.xml")
    with pytest.raises(md.InputError, match="not a file in the directory of the document"):
        md.load(write_parent(tmp_path / "inner" / "top.xml", "model.xml"))


def test_read_sbml_rejects_invalid_hierarchy(load_model, tmp_path):
    with pytest.raises(md.InputError, match="contains itself"):
        md.load(write_parent(tmp_path / "top.xml", "top.xml"))
    load_model("A", edit=('id="k"', 'id="j"'))
    with pytest.raises(md.InputError, match=r"cannot be flattened.*'k'"):
        md.load(write_parent(tmp_path / "top.xml", "model.xml"))
    load_model("rateOf(k)")
    path = write_parent(tmp_path / "top.xml", "model.xml")
    path.write_text(path.read_text().replace('comp:id="sub"', 'comp:id="sub" comp:timeConversionFactor="k"'))
    with pytest.raises(md.InputError, match="rateOf functions under a timeConversionFactor"):
        md.load(path)


def test_read_sbml_converts_level_1(tmp_path):
    (tmp_path / "model.xml").write_text(LEVEL_1)
    row = md.load(tmp_path / "model.xml").simulate([1]).iloc[0]
    assert row[["A", "B", "y"]].tolist() == pytest.approx([3 / math.e, 4.5 * (1 - 1 / math.e), math.log(3) + 1])


def test_read_sbml_reports_parameters_alone(tmp_path):
    parameters = '<parameter id="a" value="2" constant="true"/><parameter id="time" constant="true"/>'
    assignment = f'<initialAssignment symbol="time">{format_mathml("3 * a")}</initialAssignment>'
    lists = format_list("Parameters", parameters) + format_list("InitialAssignments", assignment)
    (tmp_path / "model.xml").write_text(f"{ROOT}><model>{lists}</model></sbml>")
    model = md.load(tmp_path / "model.xml")
    assert model.simulate([5]).iloc[0].to_dict() == {"repetition": 0, "time": 5, "a": 2, "time (variable)": 6}
    assert simulate_value(model.do({"a": 1}), "time (variable)") == 3
