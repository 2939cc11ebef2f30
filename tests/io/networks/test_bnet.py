import itertools
import random

import numpy as np
import pytest

import markovdce as md


def get_activation_probability(chain, node, values):
    parents, table = chain.mechanisms[node]
    names = [parent if isinstance(parent, str) else parent[0] for parent in parents]
    return table[tuple(values[name] for name in names)][1]


def generate_formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "c", "d", "0", "1"])
    left, right = generate_formula(rng, depth - 1), generate_formula(rng, rng.randrange(depth))
    return rng.choice([f"{left} & {right}", f"{left}|{right}", f"!{left}", f"({left})", f"!({left} | {right})"])


def test_read_bnet_rules_match_python_evaluation(load_text):
    rng = random.Random(0)
    for _ in range(100):
        formula = generate_formula(rng, 5)
        chain = load_text("net.bnet", f"d, d\nb, b\na, {formula}\nc, c")
        python = formula.replace("!", " not ").replace("&", " and ").replace("|", " or ")
        for bits in itertools.product([0, 1], repeat=4):
            values = dict(zip("abcd", bits, strict=True))
            assert get_activation_probability(chain, "a", values) == eval(python, {}, values), formula


def test_read_bnet_parses_header_comments_and_constants(load_text):
    chain = load_text("net.BNET", "# one, two\r\n\r\nTargets,FACTORS\r\nz, TRUE # on\r\n4EBP1, false\r\n心拍, !z")
    assert list(chain.variables.items()) == [("z", (0, 1)), ("4EBP1", (0, 1)), ("心拍", (0, 1))]
    assert chain.stationary().prob({"z": 1, "4EBP1": 0, "心拍": 0}) == 1


def test_read_bnet_noise_flips_each_node(load_text):
    matrix = load_text("net.bnet", "a, a\nb, !a", noise=0.1).matrix.toarray()
    assert matrix[0] == pytest.approx([0.09, 0.81, 0.01, 0.09], abs=1e-15)


def test_read_bnet_asynchronous_updates_at_rate_one(load_text):
    generator = load_text("net.bnet", "a, !b\nb, a", update="asynchronous").generator.toarray()
    assert generator.tolist() == [[-1, 0, 1, 0], [1, -1, 0, 0], [0, 0, -1, 1], [0, 1, 0, -1]]


def test_read_bnet_does_not_allocate_state_space(load_text):
    chain = load_text("ring.bnet", "\n".join(f"n{i}, n{(i + 1) % 200}" for i in range(200)))
    assert len(chain.variables) == 200


def test_read_bnet_parses_deep_nesting(load_text):
    chain = load_text("net.bnet", "a, " + "!" * 5001 + "(" * 10_000 + "a" + ")" * 10_000)
    assert np.array_equal(chain.matrix.toarray(), [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a, a\n\na, 1", "Lines 1 and 3 both"),
        ("a, a &", "Line 1.*ends with an operator"),
        ("a, (a", r"unmatched '\('"),
        ("a, a)", r"unmatched '\)'"),
        ("a, a and a", "'and' where &"),
        ("a, a + a", r"'\+' where &"),
        ("a = a", "Line 1.*is not a rule"),
        ("true, 1", "is not a rule"),
        ("a, a, 0.5", "sum to 0.5"),
        ("a, a, a", "second comma"),
        ("a, a[-2]", "Time delays"),
        ("a, xor(a, a)", "calls 'xor'"),
        ("a, sumgt(a, a)", "must end sumgt with a count"),
        ("targets, factors", "no rules"),
    ],
)
def test_read_bnet_reports_errors(load_text, text, message):
    with pytest.raises(md.InputError, match=f"net.bnet: .*{message}"):
        load_text("net.bnet", text)


@pytest.mark.parametrize("noise", [-0.1, 5, float("nan"), "0.1"])
def test_read_bnet_rejects_invalid_noise(load_text, noise):
    with pytest.raises(md.InputError, match="must be a probability"):
        load_text("net.bnet", "a, a", noise=noise)


def test_read_bnet_treats_name_without_rule_as_input(load_text):
    with pytest.warns(md.Note, match=r"'cdc20' resembles 'Cdc20'.*also flips the inputs.*do\({'cdc20': 1}\)"):
        chain = load_text("net.bnet", "Cdc20, cdc20", noise=0.1)
    explicit = load_text("net.bnet", "Cdc20, cdc20\ncdc20, cdc20", noise=0.1)
    assert np.array_equal(chain.matrix.toarray(), explicit.matrix.toarray())
    assert chain.do({"cdc20": 1}).stationary().mean("Cdc20") == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("formula", "definition"),
    [
        ("all(a, !b | c, d)", lambda a, b, c, d: a and (not b or c) and d),
        ("!any (a & b, c) & d", lambda a, b, c, d: not ((a and b) or c) and d),
        ("maj(a, b, c, d)", lambda a, b, c, d: a + b + c + d > 2),
        ("MAJ(a, !b, any(c, d))", lambda a, b, c, d: a + (not b) + (c or d) > 1),
        ("sumgt(a, b, c, d, 1)", lambda a, b, c, d: a + b + c + d > 1),
        ("sumlt(a, b, !c, 2)", lambda a, b, c, d: a + b + (not c) < 2),
        ("sumis(a, b, c, d, 0)", lambda a, b, c, d: a + b + c + d == 0),
    ],
)
def test_read_bnet_evaluates_boolnet_functions(load_text, formula, definition):
    chain = load_text("net.bnet", f"a, {formula}\nb, b\nc, c\nd, d")
    for bits in itertools.product([0, 1], repeat=4):
        assert get_activation_probability(chain, "a", dict(zip("abcd", bits, strict=True))) == definition(*bits)


def test_read_bnet_mixes_probabilistic_rules(load_text):
    chain = load_text("net.bnet", "targets, factors, probabilities\na, b, 0.75\na, !a, .25\nb, 1, 1", noise={"a": 0.1})
    assert chain.mechanisms["a"][1][..., 1] == pytest.approx(0.1 + 0.8 * np.array([[0.25, 1], [0, 0.75]]))
    assert chain.mechanisms["b"][1].tolist() == [0, 1]


def test_read_bnet_scales_asynchronous_updates_by_rates(load_text):
    chain = load_text("net.bnet", "a, !b\nb, a", update="asynchronous", rates={"a": 3})
    assert chain.generator.toarray().tolist() == [[-3, 0, 3, 0], [1, -1, 0, 0], [0, 0, -1, 1], [0, 3, 0, -3]]
    with pytest.raises(md.InputError, match="requires update='asynchronous'"):
        load_text("net.bnet", "a, a", rates={"a": 3})
    with pytest.raises(md.InputError, match="Unknown node 'A' in `noise`"):
        load_text("net.bnet", "a, a", noise={"A": 0.1})


def test_causal_graph_omits_redundant_input_of_rule_without_table(load_text):
    inputs = [f"n{index}" for index in range(40)]
    conjunction = " & ".join(inputs)
    with pytest.warns(md.Note):
        chain = load_text("net.bnet", f"a, {conjunction} & z | !z & {conjunction}")
    assert set(md.causal_graph(chain, "macro").predecessors("a")) == set(inputs)
