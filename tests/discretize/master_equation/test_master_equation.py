"""The master equation against closed forms, and against a generator built by direct enumeration."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats
from support.reaction_networks import ENZYME, GENE, PREDATION

import markovdce as md


def enumerate_rates(reactions, start):
    """Return the mass-action rates between all reachable states, for reactions (reactants, products, constant)."""
    rates, stack = {}, [start]
    while stack:
        if (state := stack.pop()) in rates:
            continue
        rates[state] = {}
        for reactants, products, constant in reactions:
            after = tuple((np.array(state) - reactants + products).tolist())
            if after != state and (combinations := math.prod(map(math.perm, state, reactants, strict=False))):
                rates[state][after] = rates[state].get(after, 0) + constant * combinations
                stack.append(after)
    return rates


@pytest.mark.parametrize("seed", range(20))
def test_discretize_closed_network_matches_direct_enumeration(seed):
    rng, names, weights = np.random.default_rng(seed), "ABCD", np.array([1, 1, 2, 3])
    complexes = [counts for counts in np.ndindex(3, 3, 2, 2) if 0 < sum(counts) < 3]
    pairs = [(a, b) for a in complexes for b in complexes if a != b and weights @ a >= weights @ b]
    reactions = [(*pairs[k], rng.uniform(0.5, 2)) for k in rng.choice(len(pairs), 4)]
    start = tuple(rng.integers(1, 5, 4).tolist())

    def format_complex(counts):
        return " + ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True) if count)

    texts = {f"r{k}": f"{format_complex(a)} -> {format_complex(b)} @ {c}" for k, (a, b, c) in enumerate(reactions)}
    network = md.ReactionNetwork(texts | {"all": "A + B + C + D -> @ 0"}, start=dict(zip(names, start, strict=True)))
    chain, expected = md.discretize(network), enumerate_rates(reactions, start)
    states = list(chain.index.reorder_levels(list(names)))
    assert set(states) == set(expected)
    assert chain.leak == 0
    rates = np.array([[expected[a].get(b, 0) for b in states] for a in states])
    np.testing.assert_allclose(chain.generator.toarray(), rates - np.diag(rates.sum(axis=1)), rtol=1e-12)


def test_stationary_moments_match_gene_expression_closed_form():
    distribution = md.discretize(GENE).stationary()
    mean = 2 * 1.5 / 0.8
    assert (distribution.mean("p"), distribution.variance("p")) == pytest.approx(
        (mean, mean * (1 + 1.5 / 1.8)), rel=1e-9
    )


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_discretize_leak_bounds_truncation_error(tolerance):
    chain = md.discretize(md.ReactionNetwork({"in": "-> A @ 4300", "out": "A -> @ 1"}), tolerance=tolerance)
    assert stats.poisson(4300).sf(max(chain.variables["A"])) <= chain.leak <= tolerance
    assert chain.stationary().error >= chain.leak


def test_discretize_finds_second_mode_behind_barrier():
    """Schlögl's model, from its lower mode. Nearly all probability is in the upper mode."""
    network = md.ReactionNetwork(
        {"a": "2 X -> 3 X @ 0.018", "b": "3 X -> 2 X @ 1.6e-5", "c": "-> X @ 100", "d": "X -> @ 3.3"}
    )
    x = np.arange(2000.0)
    up, down = 0.018 * x * (x - 1) + 100, 1.6e-5 * x * (x - 1) * (x - 2) + 3.3 * x
    distribution = np.append(1, np.cumprod(up[:-1] / down[1:]))
    assert distribution @ x / distribution.sum() > 500
    assert md.discretize(network).stationary().mean() == pytest.approx(distribution @ x / distribution.sum(), rel=1e-9)


def test_discretize_finds_both_toggle_switch_modes():
    reactions = {
        "a": "-> A ; 150/(1 + B^2/25)",
        "b": "-> B ; 150/(1 + A^2/25)",
        "x": "A -> @ 1",
        "y": "B -> @ 1",
    }
    distribution = md.discretize(md.ReactionNetwork(reactions, start={"A": 150})).stationary()
    assert distribution.mean("B") == pytest.approx(distribution.mean("A"), rel=1e-3)


def test_discretize_growing_network_is_valid_until_time():
    chain = md.discretize(md.ReactionNetwork({"split": "A -> 2 A @ 1"}, start={"A": 1}), until=2)
    distribution = chain.propagate(chain.start, 2)
    assert distribution.prob({"A": 3}) == pytest.approx(stats.geom(math.exp(-2)).pmf(3), rel=1e-10)
    assert distribution.mean() == pytest.approx(math.exp(2), rel=1e-9)
    for call in (chain.stationary, lambda: chain.propagate(chain.start, 3)):
        with pytest.raises(md.Undefined, match="by the time 2"):
            call()


def test_discretize_applies_interventions():
    assert md.discretize(GENE.do({"m": 4})).stationary().variance("p") == pytest.approx(4 * 1.5 / 0.8)
    pulled = GENE.pull({"m": 5}, strength=3)
    assert md.discretize(pulled).stationary().variance("m") == pytest.approx((2 + 15) / 4)
    derived = md.discretize(GENE.do({"p": "2*m + 1"}))
    assert derived.stationary().mean("p") == pytest.approx(5)


def test_propagate_accepts_random_and_partial_start():
    decay = md.ReactionNetwork({"r": "A -> B @ 1"}, start={"A": stats.poisson(3)})
    chain = md.discretize(decay)
    assert chain.propagate(chain.start, 1).variance("A") == pytest.approx(3 / math.e)
    chain = md.discretize(ENZYME)
    assert chain.propagate({"S": 4, "C": 1}, 0).prob({"E": 1, "P": 1}) == 1


def test_master_equation_round_trips_through_save_and_pickle(tmp_path):
    chain = md.discretize(ENZYME)
    md.save(chain, tmp_path / "enzyme.npz")
    for copy in (md.load(tmp_path / "enzyme.npz"), pickle.loads(pickle.dumps(chain))):
        assert copy.propagate(chain.start, 1).mean("P") == chain.propagate(chain.start, 1).mean("P")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (md.ReactionNetwork({"r": "-> A @ 1"}), "the counts reach 'A'"),
        (md.ReactionNetwork({"r": "2 A -> 3 A @ 1"}, start={"A": 2}), "grows without bound"),
        (PREDATION, "grows without bound"),
        (PREDATION.with_start({"B": 1.5}), "initial amount of 'B' is 1.5"),
        (PREDATION.with_start({"B": stats.norm()}), "discrete distribution"),
        (GENE.do({"m": "1 + sin(t)"}), "depends on time"),
        (GENE.with_equations({"m": "-m"}), "'m' follows a differential equation"),
        (md.ReactionNetwork({"r": "A -> 0.5 B @ 1"}), "non-integer stoichiometry"),
        (md.ReactionNetwork({"r": "A -> B ; A - B"}, start={"A": 1, "B": 2}), "is -1 at the counts"),
    ],
)
def test_discretize_rejects_unsupported_network(network, message):
    with pytest.raises(md.Error, match=message):
        md.discretize(network)


def test_discretize_finds_lower_mode_from_large_count():
    reactions = {"in": "-> X ; 2 + 8000*X^6/(4900^6 + X^6)", "out": "X -> @ 1"}
    x = np.arange(16000.0)
    logs = np.append(0, np.cumsum(np.log((2 + 8000 * x**6 / (4900.0**6 + x**6)) / (x + 1)))[:-1])
    distribution = np.exp(logs - logs.max())
    assert (mean := distribution @ x / distribution.sum()) < 3
    chain = md.discretize(md.ReactionNetwork(reactions, start={"X": 7400}))
    assert chain.stationary().mean() == pytest.approx(mean, rel=1e-6)


def test_do_on_chain_expands_truncation():
    reactions = {"a": "-> M @ 1", "b": "M -> @ 1", "c": "M -> M + P @ 8", "d": "P -> @ 1"}
    chain = md.discretize(md.ReactionNetwork(reactions))
    assert chain.do({"M": 11}).stationary().mean("P") == pytest.approx(88, rel=1e-6)
    assert chain.do({"M": {0: 0.5, 1: 0.5}}).stationary().mean("P") == pytest.approx(4, rel=1e-6)
    with pytest.raises(md.Undefined, match="boundary of the truncation"):
        chain.do({"M": {len(chain.variables["M"]) - 2: 0.5, len(chain.variables["M"]) - 3: 0.5}})
    for start, mean in [({"P": 20}, 20), (chain.stationary(), 8)]:
        distribution = md.query(chain, [("P", 1)], do={"M": 0}, start=start)
        assert distribution.mean() == pytest.approx(mean / math.e, rel=1e-4)


def test_propagate_error_depends_on_initial_distribution():
    chain = md.discretize(md.ReactionNetwork({"split": "A -> 2 A @ 1"}, start={"A": 1}), until=1)
    exit_probability = stats.nbinom(30, 1 / math.e, loc=30).sf(max(chain.variables["A"]))
    final, exact = chain.propagate({"A": 30}, 1), stats.nbinom(30, 1 / math.e, loc=30).pmf(chain.variables["A"])
    true_error = abs(final.to_numpy() - exact).sum() + exit_probability
    assert true_error <= final.error <= 2 * true_error
    assert chain.propagate(chain.start, 1).error < 1e-12 < exit_probability


def test_discretize_raises_for_remote_extinction():
    reactions = {"birth": "X -> 2 X @ 1", "crowding": "2 X -> X @ 1/5000", "death": "X -> @ 0.1"}
    with pytest.raises(md.NotConverged, match="extinction"):
        md.discretize(md.ReactionNetwork(reactions, start={"X": 4500}))
