import gzip
import itertools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import run_command, run_json_command

import markovdce as md
from markovdce._io.networks.bif import parse_bif
from markovdce._io.registry import read_model

TEXT = """network n {
}
variable a {
  type discrete [ 2 ] { no, yes };
}
variable b {
  type discrete [ 2 ] { no, yes };
}
probability ( a ) {
  table 0.25, 0.75;
}
probability ( b | a ) {
  (no) 1.0, 0.0;
  (yes) 0.2, 0.8;
}
"""
NAMES = ["X", "x", "variable", "table", "my-node.1", "blood pressure", "NFκB", "property"]
LABELS = ["<5", ">=7.5", "Asy/Patch", "(0_5]", "default", "very low", "0", "property", "a;b", "x//y", "1,5"]


def make_random_network(rng):
    """Return the labels, the parents and the table of each node. Some rows repeat, so `default` can cover them."""
    nodes, generator = {}, np.random.default_rng(rng.getrandbits(32))
    for name in rng.sample(NAMES, rng.randint(1, 5)):
        labels, parents = rng.sample(LABELS, rng.randint(1, 3)), rng.sample(list(nodes), rng.randint(0, len(nodes)))
        shape = [len(nodes[parent][0]) for parent in parents]
        nodes[name] = labels, parents, generator.dirichlet(np.ones(len(labels)), 4)[generator.integers(4, size=shape)]
    return nodes


def format_network(nodes, rng):
    """Return the BIF text of `nodes` in a random dialect."""
    separator = rng.choice([", ", ",", " "])

    def format_list(names):
        special = r"[;,]|//" + "| " * (separator == " ")
        return separator.join(f'"{n}"' if re.search(special, n) or rng.random() < 0.2 else n for n in names)

    def format_values(values):
        words = [rng.choice(["{!r}", "{:.17e}"]).format(value) for value in np.ravel(values).tolist()]
        return rng.choice([separator, ", // next\n"]).join(words)

    def format_block(header, statements):
        statements += rng.choice([[], ['property "a; {b}"'], ["property url = http://example.org/{x}"]])
        parts = [header, "{", *(f"{statement};" for statement in rng.sample(statements, len(statements))), "}"]
        return "".join(part + rng.choice(["", " ", "\n", "\t// }\n", " /* variable\n; */ "]) for part in parts)

    blocks = [format_block("network variable_network", [])]
    for name, (labels, parents, table) in nodes.items():
        declaration = f"type discrete[{len(labels)}] {{{format_list(labels)}}}"
        blocks.append(format_block(f"variable {format_list([name])}", [declaration]))
        statements, default = [f"table {format_values(np.moveaxis(table, -1, 0))}"], table.reshape(-1, len(labels))[0]
        if rng.random() < 0.7:
            statements = [f"default {format_values(default)}"] * (has_default := rng.random() < 0.5)
            for index in itertools.product(*map(range, table.shape[:-1])):
                if not has_default or (table[index] != default).any():
                    states = [nodes[parent][0][state] for parent, state in zip(parents, index, strict=True)]
                    statements.append(f"({format_list(states)}) {format_values(table[index])}")
        signature = f"{format_list([name])} | {format_list(parents)}"
        blocks.append(
            format_block(f"probability ({rng.choice([signature, format_list([name, *parents])])})", statements)
        )
    return "".join(rng.sample(blocks, len(blocks)))


def test_parse_bif_recovers_random_networks_in_random_dialects():
    rng = random.Random(0)
    for _ in range(150):
        nodes = make_random_network(rng)
        network = parse_bif(text := format_network(nodes, rng), [])
        assert network.nodes.keys() == nodes.keys(), text
        for name, (labels, parents, table) in nodes.items():
            assert network.nodes[name][:2] == (labels, parents), text
            np.testing.assert_array_equal(network.nodes[name].table, table, text)


def test_parse_bif_on_mutated_text_gives_input_error_or_valid_network():
    rng, accepted_count = random.Random(1), 0
    insertions = ["", "", *'{}();,|"[]-\n', "/*", "//", "nan", "1e999", "table", "default", "9" * 5000, "\u0660"]
    for _ in range(100):
        original = format_network(make_random_network(rng), rng)
        for _ in range(20):
            start = rng.randrange(len(original))
            text = original[:start] + rng.choice(insertions) + original[start + rng.choice([0, 1, 1, 9, 10**6]) :]
            try:
                network = parse_bif(text, [])
            except md.InputError:
                continue
            accepted_count += 1
            assert md.query(network, [next(iter(network))]).probabilities.sum() == pytest.approx(1), text
    assert 100 < accepted_count < 1500


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("probability ( a )", "probability ( a ) { table 0.5, 0.5; }\nprobability ( a )", "Line 10: 'a' has a second"),
        ("table 0.25, 0.75;", "table 0.25, 0.75; table 0.5, 0.5;", "already defined"),
        ("(yes) 0.2", "(no) 0.2", "Line 14: .* already defined"),
        ("(yes) 0.2, 0.8;", "", r"no probabilities for \(yes\)"),
        ("(yes) 0.2", "(yas) 0.2", "Unknown state 'yas' of 'a'. Did you mean 'yes'"),
        ("0.0;", "0.0", "Line 13: "),
        ("0.25, 0.75", "0.25, 0.7", "sum to 0.95"),
        ("0.25, 0.75", "-0.25, 1.25", r"in \[0, 1\], got '-0.25'"),
        ("b | a", "b | c", "Unknown variable 'c'"),
        ("( a ) {\n  table 0.25, 0.75", "( a | b ) {\n  default 0.25, 0.75", "cycle"),
        ("variable b", "variable a", "declared twice"),
        ("[ 2 ]", "[ 3 ]", "declares 3 states, but lists 2"),
        ("network n", "<?xml version='1.0'?>", "This is XML"),
    ],
)
def test_parse_bif_reports_line_and_cause(old, new, message):
    with pytest.raises(md.InputError, match=message):
        parse_bif(TEXT.replace(old, new), [])


def test_parse_bif_rejects_default_row_of_huge_table_before_allocating():
    names = [f"p{index}" for index in range(45)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ 0, 1 }}; }}" for name in [*names, "y"])
    with pytest.raises(md.TooLarge, match="The table of 'y'"):
        parse_bif(text + f"probability (y | {', '.join(names)}) {{ default 0.5, 0.5; }}", [])


def test_parse_bif_matches_names_in_another_case_if_unambiguous():
    assert parse_bif(TEXT.replace("b | a", "B | A"), []).nodes["b"].parents == ["a"]


def test_query_normalizes_rounded_rows(tmp_path):
    (path := tmp_path / "n.bif").write_text(TEXT.replace("0.2, 0.8", "0.2, 0.79"))
    with pytest.warns(md.Note, match="miss 1 by up to 0.01"):
        network = read_model(path)
    assert md.query(network, ["a", "b"]).prob({"a": "yes"}) == pytest.approx(0.75, rel=1e-14)


def test_commands_read_compressed_file(tmp_path):
    (path := tmp_path / "n.1.BIF.gz").write_bytes(data := gzip.compress(TEXT.encode()))
    assert run_json_command("query", path, "b")[1] == {"b": "yes", "probability": pytest.approx(0.6)}
    path.write_bytes(data[:-20])
    assert "truncated or corrupt" in run_command("query", path, "b", exit_code=2).output


def test_commands_do_not_import_pgmpy(tmp_path):
    (path := tmp_path / "n.bif").write_text(TEXT)
    script = """import json, sys
from markovdce._cli import main
for arguments in json.loads(sys.argv[1]):
    main(arguments, standalone_mode=False)
assert "pgmpy" not in sys.modules"""
    commands = [["query", path, "b"], ["describe", path, "--do", "a=no"], ["simulate", path]]
    arguments = [sys.executable, "-c", script, json.dumps(commands, default=str)]
    subprocess.run(arguments, check=True, capture_output=True, cwd=Path(md.__file__).parents[1])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["asia", "child"])
def test_load_equals_pgmpy_reader(reference, name):
    path = reference / f"bayes/{name}.bif"
    expected, actual = pytest.importorskip("pgmpy.readwrite").BIFReader(str(path)).get_model(), md.load(path)
    assert type(actual) is type(expected) and actual.check_model()
    assert (actual.name, list(actual), list(actual.edges)) == (expected.name, list(expected), list(expected.edges))
    for table, expected_table in zip(actual.cpds, expected.cpds, strict=True):
        assert (table.variables, table.state_names) == (expected_table.variables, expected_table.state_names)
        np.testing.assert_array_equal(table.values, expected_table.values)
