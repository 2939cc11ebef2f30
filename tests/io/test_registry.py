"""Properties of `load` that are common to all formats."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import markovdce as md

EXAMPLES = Path(__file__).parents[2] / "examples"
EXTENSIONS = [".bnet", ".csv", ".mtx", ".npz", ".toml", ".tra", ".tsv", ".xlsx"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_load_rejects_missing_empty_and_random_files(load_text, tmp_path, extension):
    with pytest.raises(md.InputError, match=f"absent{extension}: .*cannot be read"):
        md.load(tmp_path / f"absent{extension}")
    (tmp_path / f"directory{extension}").mkdir()
    with pytest.raises(md.InputError, match=f"directory{extension}: .*cannot be read"):
        md.load(tmp_path / f"directory{extension}")
    with pytest.raises(md.InputError, match="is empty"):
        load_text(f"m{extension}", "")
    for content in " \n\n", random.Random(0).randbytes(500):
        with pytest.raises(md.InputError, match=f"m{extension}: "):
            load_text(f"m{extension}", content)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.xls", {}, "Did you mean '.xlsx'"),
        ("m.csv", {"noise": 0.1}, "option 'noise' for a .csv file.*'transpose'"),
        ("m.npz", {"noise": 0.1}, "takes no options"),
        ("m.csv", {"transpose": "no"}, "True or False"),
    ],
)
def test_load_rejects_invalid_extension_or_option(load_text, name, options, message):
    with pytest.raises(md.InputError, match=message):
        load_text(name, "1", **options)


def test_load_reads_example_models():
    assert md.load(EXAMPLES / "gene_circuit.bnet", noise=0.05).stationary().prob({"Signal": 1}) == pytest.approx(0.5)
    assert md.load(EXAMPLES / "irrigation.toml").stationary().prob({"rain": "yes"}) == pytest.approx(1 / 3)
    assert md.load(EXAMPLES / "weather.csv").variables["state"] == ("sunny", "cloudy", "rainy")


def test_load_imports_no_heavy_library():
    script = "import sys, markovdce as md; [md.load(path) for path in sys.argv[1:]]; print(*sys.modules)"
    paths = [EXAMPLES / name for name in ["gene_circuit.bnet", "irrigation.toml", "weather.csv"]]
    modules = subprocess.check_output([sys.executable, "-c", script, *paths], text=True).split()
    assert not {"pandas", "openpyxl", "scipy.io", "numba"} & set(modules)


SAMPLES = {
    "m.bnet": "targets, factors\na, !b & (a | 1)\nb, a # copy\n",
    "m.tra": "# Transitions (DTMC)\n2 3\n0 0 1/2\n0 1 0.5 go\n1 0 1\n",
    "q.tra": "ctmc\n0 1 2.5\n1 0 1\n",
    "m.csv": "from,a,b\na,0.33,0.66\nb,1/2,50%\n",
    "m.mtx": "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 0.5\n1 2 0.5\n2 1 1\n",
    "m.toml": 'kind = "chain"\nvariables = {x = 2}\nmechanisms.x = [[["x", -1]], [[0.5, 0.5], [1, 0]]]\n',
}
MUTATION_TOKENS = [*'()[]!&|,;#"/%.-\n\t 012aé', "", "nan", "1e308", "1e-320", "9" * 12, "9" * 400, "true", "mdp"]


@pytest.mark.filterwarnings("ignore::markovdce.Note")
@pytest.mark.parametrize("name", SAMPLES)
def test_load_mutated_file_returns_chain_or_raises(load_text, name):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(400):
        tokens = re.findall(r"\w+|\W", SAMPLES[name])
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(tokens))
            tokens[start : start + rng.randint(0, 1)] = [rng.choice(MUTATION_TOKENS)]
        try:
            outcomes.add(type(load_text(name, "".join(tokens))))
        except md.Error:
            outcomes.add(md.Error)
    assert outcomes == {md.MarkovChain, md.Error}
