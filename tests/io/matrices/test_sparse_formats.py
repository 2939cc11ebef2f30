import pytest

import markovdce as md

BANNER = "%%MatrixMarket matrix coordinate real general\n"
FLIP = "dtmc\n0 1 1\n1 0 1\n"


def test_read_mtx_accepts_coordinate_array_and_symmetric(load_text):
    general = load_text("m.mtx", BANNER + "% 1/2, a comment\n2 2 3\n1 1 .5\n1 2 5e-1\n2 1 1")
    array = load_text("m.mtx", BANNER.replace("coordinate", "array") + "2 2\n0.5\n1\n0.5\n0")
    assert general.matrix.toarray().tolist() == array.matrix.toarray().tolist() == [[0.5, 0.5], [1, 0]]
    rates = load_text("q.mtx", BANNER.replace("general", "symmetric") + "2 2 3\n1 1 -3\n2 1 3\n2 2 -3")
    assert rates.generator.toarray().tolist() == [[-3, 3], [3, -3]]


def test_read_tra_sums_rates_and_drops_self_loops(load_text):
    chain = load_text("m.tra", "3 4\n0 0 1e20\n0 1 1/2 go\n0 1 2 run # again\n1 2 4", continuous=True)
    assert chain.generator.toarray().tolist() == [[-2.5, 2.5, 0], [0, -4, 4], [0, 0, 0]]


def test_read_tra_without_model_type_uses_option(load_text):
    text = "2 2\n0 1 1\n1 0 1"
    with pytest.warns(md.Note, match="does not declare"):
        assert not load_text("m.tra", text).continuous
    assert not load_text("m.tra", text, continuous=False).continuous
    assert load_text("m.tra", text, continuous=True).continuous
    with pytest.raises(md.InputError, match="Omit continuous=True"):
        load_text("m.tra", FLIP, continuous=True)


def test_read_tra_normalizes_rounded_rows_with_note(load_text):
    with pytest.warns(md.Note, match="state 0 summed to 0.999999"):
        chain = load_text("m.tra", "dtmc\n0 0 0.333333\n0 1 0.333333\n0 2 0.333333\n1 1 1\n2 2 1")
    assert chain.matrix[0, 1] == pytest.approx(1 / 3, abs=1e-15)


def test_read_tra_accepts_row_form(load_text):
    chain = load_text("m.tra", "3 4\n0 0.25:1 3/4:2:go\n1 1:0\n2 1:2", continuous=False)
    assert chain.matrix.toarray().tolist() == [[0, 0.25, 0.75], [1, 0, 0], [0, 0, 1]]
    chain = load_text("m.tra", "2 1\n0 2.5:1\n1", continuous=True)
    assert chain.generator.toarray().tolist() == [[-2.5, 2.5], [0, 0]]


@pytest.mark.parametrize("text", ["dtmc\n0 1 0.5\n0 2 0.5", "3 2\n0 0.5:1 0.5:2\n1\n2"])
def test_read_tra_makes_deadlock_states_absorbing(load_text, text):
    with pytest.warns(md.Note, match="Deadlock.*1, 2"):
        chain = load_text("m.tra", text, continuous=False)
    assert chain.matrix.toarray().tolist() == [[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]]


def test_read_state_file_preserves_order_and_types(load_text, tmp_path):
    (tmp_path / "m.sta").write_text("(n,up)\n0:(10,true)\n1:(-2,false)\n")
    chain = load_text("m.tra", FLIP)
    assert repr(dict(chain.variables)) == "{'n': (-2, 10), 'up': (False, True)}"
    assert chain.states.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(n)\n0:(1)", "1 states are listed, but the chain has 2"),
        ("(n)\n0:(1)\n1:(1,2)", "Line 3"),
        ("(n)\n1:(1)\n0:(2)", "Line 2"),
        ("(n)\n0:(1)\n1:(x)", "State 1 gives 'n' the value 'x'"),
        ("(n,n)\n0:(1,1)\n1:(2,2)", "Line 1"),
    ],
)
def test_read_state_file_reports_errors(load_text, tmp_path, text, message):
    (tmp_path / "m.sta").write_text(text)
    with pytest.raises(md.InputError, match=f"m.sta.*{message}"):
        load_text("m.tra", FLIP)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.tra", "mdp\n0 0 1 1", "MDP"),
        ("m.tra", "# Transitions (MDP)\n2 2 2\n0 0 1 1\n1 0 0 1", "MDP"),
        ("m.tra", "2 2 2\n0 0 1 1\n1 0 0 1", "MDP"),
        ("m.tra", "1000000000000 1\n0 0 1", "declares 1,000,000,000,000 states"),
        ("m.tra", "ctmc\n0 999999999999 1", "declares 1,000,000,000,000 states"),
        ("m.tra", "2 3\n0 1 1\n1 0 1", "declares 3 transitions, but 2"),
        ("m.tra", "2 2\n1 2 1\n2 1 1", "Line 2.*outside 0 to 1"),
        ("m.tra", "2 2\n0 1 3\n1 0 1", "state 0 sums to 3.*continuous=True"),
        ("m.tra", "dtmc\n1 2 1\n2 1 1", "state 0 is empty"),
        ("m.tra", "2 3 3\n0 1:1\n0 1:0\n1 1:0", "MDP"),
        ("m.tra", "2 2\n0 1:x\n1 1:0", "Line 2"),
        ("m.tra", "dtmc\n0 0 0.5\n0 1 0.4\n1 1 1", "state 0 sums to 0.9,"),
        ("m.tra", "ctmc\n0 1 -1", "Line 2.*not negative"),
        ("m.tra", "dtmc\n0 0 1/0", "Line 2"),
        ("m.tra", "dtmc", "no transitions"),
        ("m.mtx", BANNER + "1000000000000 1000000000000 1\n1 1 1", "declares 1,000,000,000,000 states"),
        ("m.mtx", BANNER + "2 2 1000000000000\n1 1 1", "more than the file contains"),
        ("m.mtx", BANNER + "2 2 2\n1 1 1\n2 2 1/2", "Line 4"),
        ("m.mtx", BANNER + "2 2 2\n1 1 1\n3 2 1", "Line 4"),
        ("m.mtx", BANNER + "2 2 2\n1 1 1\n2 2 0.5", r"Row 2 \(counting from 1\) sums to 0.5"),
        ("m.mtx", BANNER + "2 3 2\n1 1 1\n2 2 1", "must be square"),
        ("m.mtx", "1 1 1\n1 1 1", "%%MatrixMarket"),
    ],
)
def test_load_reports_errors_in_sparse_formats(load_text, name, text, message):
    with pytest.raises(md.InputError, match=f"{name}: .*{message}"):
        load_text(name, text)
