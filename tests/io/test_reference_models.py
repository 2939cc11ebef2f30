"""Published models, against values that were computed without this library."""

import numpy as np
import pytest

import markovdce as md


def approx_relative(value):
    return pytest.approx(value, rel=1e-10, abs=0)


def test_load_credit_ratings_match_reference(reference, values):
    sums = values["jlt.row_sums"]["value"]
    with pytest.warns(md.Note, match=f"Row 2 .* summed to {sums[2]} ") as notes:
        chain = md.load(reference / "chains/JLT.csv")
    assert len(notes) == 1
    assert chain.variables["state"] == tuple(range(8))
    printed = np.loadtxt(reference / "chains/JLT.csv", delimiter=",", skiprows=1)
    assert chain.matrix.toarray() * np.c_[sums] == approx_relative(printed)
    starts = [{"state": rating} for rating in range(7)]
    years = [chain.hitting_time({"state": 7}, start=start) for start in starts]
    assert years == approx_relative(values["jlt.years_to_default"]["value"])
    defaults = [chain.propagate(start, 10).prob({"state": 7}) for start in starts]
    assert defaults == approx_relative(values["jlt.default_in_10_years"]["value"])


@pytest.mark.parametrize("name", ["dice.tra", "dice.exact.tra", "storm-die.tra"])
def test_load_knuth_die_matches_reference(reference, values, name):
    listed = md.load(reference / "chains/dice.tra")
    # Only dice.tra has a .sta file, and the goal is specified by its variables.
    matrix = md.load(reference / "chains" / name).matrix
    chain = md.MarkovChain(matrix, dict(listed.variables), states=listed.states)
    start = {"s": 0, "d": 0}
    distribution = chain.stationary(start=start)
    assert [distribution.prob({"d": face}) for face in range(1, 7)] == approx_relative(
        values["die.absorption"]["value"]
    )
    assert chain.hitting_time({"s": 7}, start=start) == approx_relative(values["die.steps"]["value"])


def test_load_reducible_chain_matches_reference(reference, values):
    chain = md.load(reference / "chains/lec3.tra")
    distribution = chain.stationary(start={"s": 0}).to_numpy()
    assert [distribution[3], distribution[4], distribution[2] + distribution[5]] == approx_relative(
        values["lec3.absorption"]["value"]
    )
    classes = chain.classes()
    assert dict(zip(map(tuple, classes.closed), classes.periods, strict=True)) == {
        (3,): 1,
        (4,): 1,
        (2, 5): 2,
    }


def test_load_polling_system_matches_reference(reference, values):
    chain = md.load(reference / "chains/poll2.tra")
    assert chain.stationary().to_numpy()[tuple(chain.states.T)] == approx_relative(values["poll2.stationary"]["value"])
    generator = chain.generator.toarray()
    generator[chain.states[:, 2] == 1] = 0
    stopped = md.MarkovChain.from_generator(generator, dict(chain.variables), states=chain.states)
    distribution = stopped.propagate({"s": 1, "a": 0, "s1": 0, "s2": 0}, 1.0)
    assert distribution.prob({"s1": 1}) == approx_relative(values["poll2.reach"]["value"])


def test_load_column_stochastic_matrix_requires_transpose(reference, values):
    with pytest.raises(md.InputError, match="transpose=True"):
        md.load(reference / "chains/cage5.mtx")
    chain = md.load(reference / "chains/cage5.mtx", transpose=True)
    assert chain.stationary().to_numpy() == approx_relative(values["cage5.stationary"]["value"])


@pytest.mark.parametrize(
    "name",
    ["faure", "davidich_yeast", "tournier_apoptosis", "dinwoodie_stomatal", "dinwoodie_life", "irons_yeast"],
)
def test_load_boolean_network_basins_match_reference(reference, values, name):
    entry = values[f"{name}.sync_basins"]
    chain = md.load(reference / entry["file"])
    classes, distribution = chain.classes(), chain.stationary(start="uniform").to_numpy().ravel()
    basins = [
        [distribution[states].sum() * distribution.size, period]
        for states, period in zip(classes.closed, classes.periods, strict=True)
    ]
    basins.sort(key=lambda basin: (round(basin[0]), basin[1]))
    assert np.array(basins) == approx_relative(np.array(sorted(entry["value"])))


@pytest.mark.parametrize(("name", "node_count"), [("dahlhaus_neuroplastoma", 23), ("calzone_cellfate", 28)])
def test_load_reads_large_boolean_networks(reference, name, node_count):
    assert len(md.load(reference / f"boolean/{name}.bnet", noise=0.01).variables) == node_count
