import pytest
from support.sbml import format_list, format_mathml

import markovdce as md


@pytest.fixture
def load_model(tmp_path):
    """Return a loader of the model in which A, with initial amount 6, decays to B in a compartment of size 2."""

    def build(rate_law="k * A * cell", rules="", extra_xml="", local="", boundary=False, edit=("", "")):
        species = "".join(
            f'<species id="{name}" compartment="cell" initialAmount="{amount}" hasOnlySubstanceUnits="false" '
            'substanceUnits="item" '
            f'boundaryCondition="{str(is_boundary).lower()}" constant="false"/>'
            for name, amount, is_boundary in [("A", 6, boundary), ("B", 0, False)]
        )
        references = (f'<speciesReference species="{name}" stoichiometry="1" constant="true"/>' for name in "AB")
        participants = "".join(map(format_list, ["Reactants", "Products"], references, strict=True))
        reaction = (
            f'<reaction id="decay" reversible="false">{participants}'
            f"<kineticLaw>{format_mathml(rate_law)}{format_list('LocalParameters', local)}</kineticLaw></reaction>"
        )
        text = (
            '<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"><model>'
            + format_list("Compartments", '<compartment id="cell" size="2" spatialDimensions="3" constant="false"/>')
            + format_list("Species", species)
            + format_list("Parameters", '<parameter id="k" value="1" constant="false"/>')
            + format_list("Rules", rules)
            + format_list("Reactions", reaction)
            + f"{extra_xml}</model></sbml>"
        )
        (tmp_path / "model.xml").write_text(text.replace(*edit))
        return md.load(tmp_path / "model.xml")

    return build
