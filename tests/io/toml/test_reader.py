import pytest

import markovdce as md

KIND = 'kind = "chain"\n'
COPY = "[[0.9, 0.1], [0.2, 0.8]]"
ONE_VARIABLE = KIND + "variables = {x = 2}\n"


def test_read_toml_matrix_on_listed_states(load_text):
    chain = load_text(
        "m.toml", KIND + f'matrix = {COPY}\nstates = [[0, 1], [1, 0]]\n[variables]\nx = 2\ny = ["a", "b"]'
    )
    assert chain.stationary().prob({"y": "b"}) == pytest.approx(2 / 3, abs=1e-14)


def test_read_toml_builds_generator(load_text):
    assert load_text("m.toml", KIND + "generator = [[-1, 1], [2, -2]]").generator[1, 0] == 2


@pytest.mark.parametrize("entry", ['{{parents = [["x", -2]], table = {}}}', '[[["x", -2]], {}]'])
def test_read_toml_accepts_both_mechanism_forms(load_text, entry):
    parents, table = load_text("m.toml", ONE_VARIABLE + "mechanisms.x = " + entry.format(COPY)).mechanisms["x"]
    assert list(parents) == [("x", -2)]
    assert table.tolist() == [[0.9, 0.1], [0.2, 0.8]]


def test_read_toml_builds_asynchronous_mechanisms(load_text):
    chain = load_text("m.toml", ONE_VARIABLE + f'update = "asynchronous"\nmechanisms.x = [["x"], {COPY}]')
    assert chain.generator[0, 1] == 0.1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matrix = [[1]]", '"kind" is missing'),
        ('kind = "chian"', "Did you mean 'chain'"),
        (KIND + "matrics = [[1]]", "Did you mean 'matrix'"),
        (KIND + "matrix = [[1]]\ngenerator = [[0]]", "exactly one"),
        (KIND + 'matrix = [[1]]\nupdate = "asynchronous"', "'update' is incompatible with 'matrix'"),
        (KIND + "[variables]\nx = 1\nmatrix = [[1]]", "'matrix' is inside"),
        (KIND + "matrix = [[1],, ]", "line 2"),
        (KIND + "matrix = [[0.5, 0.4], [0, 1]]", "sums to 0.9"),
        (
            ONE_VARIABLE + f'mechanisms.x = {{parent = ["x"], table = {COPY}}}',
            "mechanism of 'x'. Did you mean 'parents'",
        ),
        (ONE_VARIABLE + f'mechanisms.x = [["x", -2], {COPY}]', "parent -2"),
        (ONE_VARIABLE + "mechanisms.x = 3", "needs a list of parents and a table"),
        pytest.param(KIND + "matrix = " + "[" * 10_000 + "]" * 10_000, "[Nn]ested", id="deep"),
    ],
)
def test_read_toml_reports_errors_in_chains(load_text, text, message):
    with pytest.raises(md.InputError, match=f"m.toml: .*{message}"):
        load_text("m.toml", text)
