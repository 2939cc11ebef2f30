"""The commands on a model that is too large for exact results."""

import pytest
from support.commands import run_command, run_json_command

import markovdce as md

NODE_COUNT = 70
OPTIONS = "--noise=0.2", "--tolerance=0.1"


@pytest.fixture(scope="module")
def ring_path(tmp_path_factory):
    """Return a ring of copying nodes, in which only the link from x1 to x0 is weak."""
    path = tmp_path_factory.mktemp("models") / "ring.bnet"
    rules = [f"x{index}, x{(index + 1) % NODE_COUNT}\n" for index in range(1, NODE_COUNT)]
    path.write_text("".join(["x0, x1 & x30 & x50\n", *rules]))
    return path


def test_effects_lists_strongest_pairs_with_errors_and_omits_causation_entropy(ring_path):
    result = run_command("effects", ring_path, *OPTIONS)
    rows = [line for line in result.stdout.splitlines() if line.startswith("x")]
    assert len(rows) == 60 and all(row.count("±") == 5 for row in rows)
    assert f"{NODE_COUNT * (NODE_COUNT - 1) - 60:,} more pairs" in result.stdout
    assert "Method: monte_carlo" in result.stdout
    assert "Omitted: causation_entropy" in result.stderr


def test_effects_depend_on_seed_but_not_on_jobs(ring_path):
    arguments = "effects", ring_path, *OPTIONS, "--source=x2", "--target=x1", "--quantifier=transfer_entropy"
    first, second, other = (run_json_command(*arguments, option) for option in ("--seed=0", "--jobs=2", "--seed=1"))
    assert first == second != other


def test_describe_samples_marginals_and_abridges_table(ring_path):
    lines = run_command("describe", ring_path, *OPTIONS).stdout.splitlines()
    assert sum(line.startswith("x") for line in lines) == 40
    rows = [row for row in run_json_command("describe", ring_path, *OPTIONS) if row["value"] == 1]
    assert len(rows) == NODE_COUNT
    assert abs(rows[0]["probability"] - (0.2 + 0.6 / 8)) <= rows[0]["error"] < 0.03


def test_query_states_sampling_error(ring_path):
    assert "Method: monte_carlo" in run_command("query", ring_path, "x0", *OPTIONS).stdout


def test_graph_draws_only_strongest_links(ring_path):
    chain = md.load(ring_path, noise=0.2)
    ax = md.plot.graph(chain, md.effects(chain, tolerance=0.1), max_nodes=12)
    assert 10 < len(ax.texts) <= 12 and ax.get_title().endswith("of 72 links: the strongest")


def test_query_samples_nonlinear_map_given_interval(tmp_path):
    path = tmp_path / "map.toml"
    path.write_text('kind = "map"\n[update]\nx = "y^3"\ny = "e"\nu = "x"\nv = "u"\n[noise]\ne = "norm()"\n')
    output = run_command("query", path, "y@0", "--given=x@1=0..", "--tolerance=0.2").stdout
    assert "monte_carlo" in output
    assert float(output.split("mean ")[1].split(",")[0]) == pytest.approx(0.8, abs=0.05)  # of a half-normal variable
