"""Effects between species, against closed forms and explicitly constructed chains."""

import math

import numpy as np
import pytest
from scipy import sparse, stats
from support.effects import INFORMATION_NAMES
from support.reaction_networks import ENZYME, GENE, PREDATION, TELEGRAPH

import markovdce as md


def build_birth_rates(size):
    return sparse.eye_array(size, k=1)


def build_death_rates(size):
    return sparse.diags_array(np.arange(1.0, size), offsets=-1)


def build_chain(rates, variables):
    return md.MarkovChain.from_generator(rates - sparse.diags_array(np.ravel(rates.sum(axis=1))), variables)


@pytest.fixture(scope="module")
def gene_chain():
    m, p = sparse.eye_array(22), sparse.eye_array(55)
    rates = sparse.kron(2 * build_birth_rates(22) + build_death_rates(22), p) + sparse.kron(
        m, 0.8 * build_death_rates(55)
    )
    return build_chain(
        rates + sparse.kron(sparse.diags_array(1.5 * np.arange(22)), build_birth_rates(55)), {"m": 22, "p": 55}
    )


@pytest.mark.parametrize("horizon", ["rate", 0.5])
@pytest.mark.parametrize("name", INFORMATION_NAMES)
def test_flows_match_large_explicit_chain(gene_chain, name, horizon):
    actual, expected = (
        getattr(md, name)(system, source="m", target="p", horizon=horizon) for system in (GENE, gene_chain)
    )
    assert abs(actual.value - expected.value) <= actual.error + 1e-11 < 1e-6
    assert abs(getattr(md, name)(GENE, source="p", target="m", horizon=horizon).value) < 1e-10


@pytest.mark.parametrize("name", INFORMATION_NAMES)
def test_flows_allow_intervention_to_change_conserved_total(name):
    """Intervening on (on, off) conserves their total. Intervening on `on` does not, but the rate is the same."""
    flip, production = np.array([[0, 0.5], [1, 0]]), sparse.kron(np.diag([0, 4.0]), build_birth_rates(35))
    chain = build_chain(
        sparse.kron(flip, sparse.eye_array(35)) + production + sparse.kron(np.eye(2), build_death_rates(35)),
        {"on": 2, "m": 35},
    )
    expected = getattr(md, name)(chain, source="on", target="m").value
    assert getattr(md, name)(TELEGRAPH, source=["on", "off"], target="m").value == pytest.approx(expected, 1e-7)
    single_species = getattr(md, name)(TELEGRAPH, source="on", target="m").value
    assert single_species == pytest.approx(0 if name == "causation_entropy" else expected, rel=1e-7, abs=1e-12)


def test_mean_effects_match_rate_equations():
    gain = 1.5 * (math.exp(-0.8) - math.exp(-1)) / 0.2
    effect = md.average_causal_effect(GENE, source="m", target="p", values=(1, 25), horizon=1)
    assert effect.value == pytest.approx(24 * gain, rel=1e-7)
    pulse = md.Variation({"m": 0}, {"m": 3})
    assert md.dce(GENE, pulse, target="p", distinction="mean", horizon=1).value == pytest.approx(3 * gain, 1e-7)
    faster = md.Variation({}, {}, alternative_system=GENE.with_parameters({"kp": 2.3}))
    assert md.dce(GENE, faster, target="p", distinction="mean", horizon=math.inf).value == pytest.approx(2, 1e-7)


def test_dce_kl_between_networks_is_finite():
    variation = md.Variation({}, {}, alternative_system=GENE.with_parameters({"km": 9}))
    effect = md.dce(GENE, variation, target="m", distinction="kl", horizon=math.inf)
    assert effect.value == pytest.approx(2 * math.log(2 / 9) + 7, rel=1e-7)


def test_transfer_entropy_ignores_unbounded_descendants():
    counted = GENE.with_equations({"clear": "p -> waste @ g"})
    assert md.transfer_entropy(counted, source="m", target="p") == md.transfer_entropy(GENE, source="m", target="p")


def test_effects_on_absorbing_network_require_initial():
    with pytest.raises(md.Undefined, match=r"absorbing state.*initial='start'"):
        md.transfer_entropy(ENZYME, source="S", target="P")
    options = {"source": "S", "target": "P", "horizon": 2}
    means = []
    for count in (3, 9):
        chain = md.discretize(ENZYME.with_start({"S": count}))
        means.append(chain.propagate(chain.start, 2).mean("P"))
    for initial in ("start", ENZYME.start):
        effect = md.average_causal_effect(ENZYME, values=(3, 9), initial=initial, **options)
        assert effect.value == pytest.approx(means[1] - means[0], rel=1e-10)
    chain = md.discretize(ENZYME)
    for distribution in ("uniform", chain.propagate(chain.start, 1)):
        expected = md.transfer_entropy(chain, initial=distribution, **options).value
        assert md.transfer_entropy(ENZYME, initial=distribution, **options).value == pytest.approx(expected, rel=1e-10)


def test_average_causal_effect_on_growing_network_at_finite_horizon():
    options = {"source": "A", "target": "B", "values": (0, 3), "initial": "start"}
    assert md.average_causal_effect(PREDATION, **options).value == pytest.approx(0.05 * 3 * 2)
    linear_network = PREDATION.with_equations({"predation": "A -> A + B @ 0.3"})
    expected = 3 * 0.3 * (math.exp(0.1 * 4) - math.exp(-0.05 * 4)) / 0.15
    assert md.average_causal_effect(linear_network, horizon=4, **options).value == pytest.approx(expected, rel=1e-6)


def test_variance_effect_matches_closed_form():
    assert md.variance_effect(GENE, source="m", target="p").value == pytest.approx(1.5 / 1.8, rel=1e-7)
    assert md.variance_effect(GENE, source="p", target="m").value == pytest.approx(0, abs=1e-10)
    assert md.variance_effect(TELEGRAPH, source="on", target="m").value == pytest.approx(4 * (2 / 3) / 2.5, 1e-7)


@pytest.mark.parametrize(
    "rate", ["@ kp", "; kp*m^2/(4 + m^2)", "; (1 + m)*kp/(2 + p) - m/(9*(2 + p))", "; kp*m/(1 + m + p)"]
)
def test_cut_commutes_with_discretize(rate):
    network = GENE.with_equations({"read": rate})
    cut = md.cut(network, source="m", target="p")
    expected = md.cut(md.discretize(network), source="m", target="p").stationary()
    assert md.discretize(cut).stationary().variance("p") == pytest.approx(expected.variance("p"), rel=1e-8)
    assert not md.causal_graph(cut).has_edge("m", "p")


def test_cut_splits_reaction_that_changes_other_species():
    network = md.ReactionNetwork({"in": "-> A @ 3", "pair": "2 A -> B @ 0.5", "out": "B -> @ 1"})
    before, after = (
        md.discretize(system).stationary() for system in (network, md.cut(network, source="A", target="B"))
    )
    assert after.variance("A") == pytest.approx(before.variance("A"), rel=1e-9)
    assert after.prob({"B": 2}) == pytest.approx(stats.poisson(1.5).pmf(2), rel=1e-8)


def test_cut_accounts_for_absent_reactants_at_constant_rate():
    network = md.ReactionNetwork({"in": "-> A @ 1", "serve": "A -> B ; 4", "out": "B -> @ 1"})
    assert md.discretize(md.cut(network, source="A", target="B")).stationary().mean("B") == pytest.approx(1)


def test_cut_averages_assignment_rules_and_pulls():
    network = md.ReactionNetwork(
        {"make": "-> m @ 2", "lose": "m -> @ 1", "read": "y -> y + p @ 1", "clear": "p -> @ 1"}
    )
    cut = md.cut(network.do({"y": "m^2"}).pull({"p": "m"}, strength=3), source="m", target="p")
    assert md.discretize(cut).stationary().variance("p") == pytest.approx((6 + 3 * 2) / 4, rel=1e-8)
    assert cut.simulate([50])["p"].item() == pytest.approx(3, rel=1e-8)


def test_cut_rejects_change_of_averaged_parameter():
    cut = md.cut(GENE.with_equations({"read": "; m/(kp + m)"}), source="m", target="p")
    with pytest.raises(md.InputError, match="built in 'kp'"):
        cut.with_parameters({"kp": 3})


def test_sweep_matches_explicit_chain(gene_chain):
    table = md.sweep(GENE, {"kp": [0, 1.5]}).set_index(["kp", "source"])
    assert table["value"][1.5, "m"] == pytest.approx(md.effects(gene_chain)["value"][0], rel=1e-7)
    assert table["value"][0, "m"] == 0


def test_spectra_match_closed_form():
    w = np.array([0, 0.5, 3])
    np.testing.assert_allclose(md.spectrum(GENE, target="m", frequencies=w), 2 / (np.pi * (1 + w**2)), 1e-6)
    effect = md.spectral_effect(GENE, source="m", target="p", frequencies=w)
    np.testing.assert_allclose(effect, 1.5 / (1 + w**2), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial": "uniform"}, "infinitely many"),
        ({"initial": "stat"}, "'uniform', 'start'"),
        ({"initial": {"m": 0.5}}, "'m' is set to 0.5"),
        ({"initial": {"mm": 1}}, "Did you mean 'm'"),
        ({"values": (0, -1)}, "'m' is set to -1"),
        ({"values": (0, 1, 2)}, "must be a pair"),
    ],
)
def test_average_causal_effect_rejects_invalid_initial_and_values(options, message):
    with pytest.raises(md.Error, match=message):
        md.average_causal_effect(GENE, source="m", target="p", **{"values": (0, 1)} | options)
