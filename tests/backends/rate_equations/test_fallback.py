"""The rate equations as the last choice of "auto", and the bound on their distance from the stochastic mean."""

import io
import math

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special

import markovdce as md
from markovdce._cli import main
from markovdce._quantifiers.options import RATE_EQUATION_METHOD

PAIRING = md.ReactionNetwork({"make": "-> A @ 1", "pair": "2 A -> B @ 1", "lose": "B -> @ 1"})


def test_auto_error_covers_stationary_mean_of_many_molecules():
    """With inflow a and pairing at the rate A (A - 1), the mean is z I0(4 z) / I1(4 z), where z = sqrt(a / 2)."""
    size = 1e7
    with pytest.warns(md.Note, match="distance from the stochastic means"):
        row = md.screen_interventions(PAIRING.with_system_size(size), [{"B": 0}], target="A").iloc[0]
    z = size / math.sqrt(2)
    distance = abs(row["baseline"] - z * special.i0e(4 * z) / special.i1e(4 * z))
    assert row["method"] == "trajectory"
    assert 0.1 < distance <= row["error"] < 10


def test_linear_noise_approximation_converges_to_master_equation():
    differences = []
    for size in (2, 8):
        network = PAIRING.with_system_size(size)
        exact, linear = (
            md.transfer_entropy(model, source="A", target="B", horizon=1)
            for model in (network, md.linearize_model(network))
        )
        differences.append(abs(linear.value / exact.value - 1))
    assert differences[1] < differences[0] / 2


@pytest.mark.parametrize("horizon", ["rate", (0.2, 1.0)])
def test_error_covers_master_equation(horizon):
    network = md.ReactionNetwork({"bind": "A + B -> C @ 0.002", "unbind": "C -> A + B @ 1"}, start={"A": 900, "B": 700})
    arguments = {"source": "A", "target": "C", "values": (400, 900), "horizon": horizon, "initial": "start"}
    approximate, exact = (
        md.average_causal_effect(network, **arguments, method=x) for x in (RATE_EQUATION_METHOD, "exact")
    )
    assert np.max(abs(approximate.value - exact.value)) <= approximate.error + exact.error < 1


@pytest.mark.parametrize(
    ("reactions", "start", "horizon"),
    [
        ({"infect": "S + A -> 2 A @ 2e-9", "recover": "A -> B @ 1"}, {"S": 1e9, "A": 1}, 200),  # half die out at once
        ({"birth": "A -> 2 A @ 1", "crowd": "2 A -> B @ 1e-9", "lose": "B -> @ 1"}, {"A": 1e8}, math.inf),
    ],
)
def test_large_fluctuations_are_not_converged(reactions, start, horizon):
    network = md.ReactionNetwork(reactions, start=start)
    with pytest.raises(md.NotConverged, match=r"fluctuations|several modes"):
        md.screen_interventions(
            network, [{"A": 0}], target="B", horizon=horizon, initial="start", method=RATE_EQUATION_METHOD
        )


@pytest.mark.filterwarnings("ignore::markovdce.Note")
def test_effects_command_gives_rate_equations_with_infinite_error(tmp_path):
    """Half of the epidemics die out at once, so the rate equations have no bound on their distance."""
    path = tmp_path / "epidemic.toml"
    reactions = 'reactions = {infect = "S + A -> 2 A @ 2e-13", recover = "A -> @ 1"}'
    path.write_text(f'kind = "reactions"\n{reactions}\nstart = {{S = 1e13, A = 1}}\n')
    arguments = ["effects", str(path), "--horizon", "40", "--format", "csv"]
    result = CliRunner().invoke(main, arguments)
    table = pd.read_csv(io.StringIO(result.stdout))
    expected = md.effects(md.load(path), "average_causal_effect", 40, method="trajectory")
    assert "distance from the stochastic means is unknown" in result.stderr
    assert table["value"].tolist() == pytest.approx(expected["value"].tolist())
    assert (table["error"] == math.inf).all()
    assert CliRunner().invoke(main, [*arguments, "--tolerance", "0.1"]).exit_code


@pytest.mark.filterwarnings("ignore::markovdce.Note")
def test_distance_must_meet_only_requested_tolerance():
    arguments = {"interventions": [{"B": 0}], "target": "A", "method": RATE_EQUATION_METHOD}
    assert md.screen_interventions(PAIRING.with_system_size(1000), **arguments)["error"][0] > 0.1
    with pytest.raises(md.NotConverged, match="above the tolerance"):
        md.screen_interventions(PAIRING.with_system_size(1000), **arguments, tolerance=1e-4)
