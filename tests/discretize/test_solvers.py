"""The linear algebra of generators on grids, against dense matrices."""

import numpy as np
import pytest
from scipy import linalg, sparse

import markovdce as md
from markovdce._discretize.refinement.driver import get_stationary_hierarchies
from markovdce._discretize.solvers import signed_generator
from markovdce._discretize.solvers.block_tridiagonal import BlockTridiagonalSolver, find_line_blocks

MODELS = [
    md.SDE({"x": "x - x^3 + 0.5*y", "y": "-y"}, {"x": 0.7, "y": 1}),
    md.SDE({"x": "sin(y) - x", "y": "1 - sin(y) + x/4"}, {"x": 1, "y": 0.6}, periodic={"y": (0, 2 * np.pi)}),
]


def get_coarsest_level(model):
    return next(iter(next(get_stationary_hierarchies(model, 1e-4))))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shift", [0.1, 0.1 + 0.2j])
def test_block_solver_has_small_residual(model, shift):
    level = get_coarsest_level(model)
    matrix = sparse.eye_array(level.grid.size, format="csr") - shift * level.chains[0].operator.matrix
    blocks, rhs = find_line_blocks(level.grid, matrix), shift * np.random.default_rng(0).random((level.grid.size, 3))
    solver = BlockTridiagonalSolver(matrix, blocks)
    assert len(blocks) > 2
    np.testing.assert_allclose(matrix @ solver.solve_system(rhs), rhs, atol=1e-13)
    np.testing.assert_allclose(matrix.T @ solver.solve_system(rhs, True), rhs, atol=1e-13)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("uses_krylov", [True, False])
def test_checkpoints_match_matrix_exponential(model, uses_krylov, monkeypatch):
    if not uses_krylov:
        monkeypatch.setattr(signed_generator, "apply_exponential", lambda *_: None)
    level = get_coarsest_level(model)
    operator, expected = level.chains[0].operator, np.exp(-((level.grid.points - 1) ** 2).sum(axis=0))
    step = linalg.expm(2 * operator.matrix.toarray())
    for count, result in enumerate(operator.propagate_to_checkpoints(expected, 8, 4, forward=True), 1):
        tolerance = 1e-8 if uses_krylov else max(0.03**count, 1e-5)  # a Padé step leaves 3% of a fast mode
        expected = expected @ step
        np.testing.assert_allclose(result, expected, atol=tolerance * expected.max())
