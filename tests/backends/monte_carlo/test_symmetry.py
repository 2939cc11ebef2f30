"""The rotations of a ring, and the rates that pool them."""

import numpy as np
import pytest
from support import coupled_models as models

import markovdce as md
from markovdce._backends.monte_carlo.equations.symmetry import find_symmetry

RING = {"a": "b - a^3 + c*a", "b": "b*a + (c - b^3)", "c": "a - c^3 + b*c"}
UNITS = {"x0": "v0", "v0": "x1 - x0^3 - v0", "x1": "v1", "v1": "x0 - x1^3 - v1"}


@pytest.mark.parametrize(
    ("model", "orbits"),
    [
        (md.SDE(RING, dict.fromkeys(RING, 1)), [[0, 1, 2]]),
        (md.SDE(UNITS, {"v0": 1, "v1": 1}), [[0, 2], [1, 3]]),
        (md.SDE(dict(sorted(UNITS.items())), {"v0": 1, "v1": 1}), [[0, 1], [2, 3]]),
        (md.SDE(RING | {"c": "a - c^3 + b*c + where(c > 50, 1, 0)"}, dict.fromkeys(RING, 1)), None),
        (md.SDE(RING, {"a": 1, "b": 1, "c": 1.001}), None),
        (md.SDE(RING, dict.fromkeys(RING, 1), correlation={("a", "b"): 0.5}), None),
        (md.SDE(RING, dict.fromkeys(RING, 1), bounds={"a": (-9, 9)}), None),
        (models.create_well_chain(4), None),
    ],
)
def test_find_symmetry_needs_equal_drift_noise_and_bounds(model, orbits):
    assert find_symmetry(model).orbits.tolist() == (orbits or [[k] for k in range(len(model.variables))])


def test_pooled_rates_of_ring_cover_closed_form():
    matrix = np.kron(np.eye(3), [[-1.5, 1], [0, -1]]) + np.kron(np.roll(np.eye(3), 1, axis=1), [[0.7, 0], [-1, 0]])
    ring, names = md.LinearSDE(matrix, np.eye(6)), ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow"]
    sampled, exact = md.effects(ring, names, method="monte_carlo", tolerance=0.1), md.effects(ring, names)
    assert (abs(sampled["value"] - exact["value"]) <= sampled["error"] + 1e-12).all()
    assert sampled["value"].nunique() <= len(sampled) / 3
