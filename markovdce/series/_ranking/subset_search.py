"""Beam search for the subsets of terms with the smallest residuals."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.parallel import run_tasks
from ..._utils.progress import track_progress
from .design_matrix import Design

_BEAM_WIDTH = 300  # the number of models of each size that are extended by every term
_NUMBERS_PER_TASK = 2**18
_RIDGE = 1e-11  # conservation laws make terms collinear
# In units of the noise. Below this, an additional term only fits interpolation error.
_MIN_RESIDUAL = 0.1


class Folds(NamedTuple):
    """The Gram matrices of the training set and the test set of each fold."""

    training: Array
    testing: Array  # per observation


def make_folds(design: Design, leave_out: bool) -> Folds:
    grams, counts = design.grams, design.counts
    if leave_out:
        # Sum directly: subtracting a dominant environment from the total would cause cancellation.
        training, testing = np.tensordot(1 - np.eye(len(grams)), grams, axes=1), grams / counts[:, None, None]
    else:
        training = grams.sum(axis=0, keepdims=True)
        testing = training / counts.sum()
    return Folds(_add_ridge(training), testing)


def fit_models(design: Design, models: list[Array]) -> list[Array]:
    """Return each model's least-squares coefficients for all environments together."""
    gram = make_folds(design, leave_out=False).training[0]
    return [np.linalg.solve(gram[np.ix_(model, model)], gram[model, -1]) for model in models]


def search_models(folds: Folds, max_terms: int, beam_width: int, n_jobs: int) -> tuple[list[Array], Array]:
    """Return at least the `beam_width` best models of each size up to `max_terms`, and their residuals."""
    fold_count, term_count = len(folds.training), folds.training.shape[1] - 1
    beam_width = max(beam_width, _BEAM_WIDTH)
    beam = np.empty((1, 0), dtype=np.intp)
    models, residuals = [beam[0]], [_compute_mean_residual(folds.testing[:, -1:, -1])]
    for size in range(1, min(max_terms, term_count) + 1):
        # The tasks do not depend on n_jobs, so neither does the result.
        batch_size = max(1, _NUMBERS_PER_TASK // (fold_count * size * term_count))
        tasks = [(folds, beam[start : start + batch_size], beam_width) for start in range(0, len(beam), batch_size)]
        results = track_progress(run_tasks(_extend_models, tasks, n_jobs), f"Models of {size} terms", len(tasks))
        candidates, scores = map(np.concatenate, zip(*results, strict=True))
        beam, scores = _select_best_models(candidates, scores, beam_width)
        models.extend(beam)
        residuals.append(scores)
    return models, np.concatenate(residuals)


def _extend_models(folds: Folds, models: Array, beam_width: int) -> tuple[Array, Array]:
    """Return the best extensions of `models` by one term, with one linear solve for each model."""
    training, testing = folds
    block = (slice(None), models[:, :, None], models[:, None, :])
    fitted, tested = training[:, models], testing[:, models]  # fold, model, its term, any term
    # Regress every term and the target on the model. The residuals give a one-variable regression.
    coefficients = np.linalg.inv(training[block]) @ fitted
    variance, covariance = _compute_residual_products(training, fitted, training[block], coefficients)
    floor = _RIDGE * np.diagonal(training, axis1=1, axis2=2)[:, None]
    added = covariance / np.maximum(variance, floor)
    variance, covariance = _compute_residual_products(testing, tested, testing[block], coefficients)
    scores = _compute_mean_residual(variance[..., -1:] - added * (2 * covariance - added * variance))[:, :-1]
    np.put_along_axis(scores, models, np.inf, axis=1)
    first = np.argsort(scores, axis=None, kind="stable")[: beam_width * (models.shape[1] + 1)]  # with repeats
    rows, terms = np.unravel_index(first[np.isfinite(scores.flat[first])], scores.shape)
    return _select_best_models(np.sort(np.column_stack([models[rows], terms]), axis=1), scores[rows, terms], beam_width)


def _compute_residual_products(gram: Array, rows: Array, block: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return the inner products under `gram` of each column's residual with itself and the target's residual."""
    residuals = rows - block @ coefficients
    squares = np.diagonal(gram, axis1=1, axis2=2)[:, None] - (coefficients * (rows + residuals)).sum(axis=2)
    corrections = coefficients[..., -1:] * rows + coefficients * residuals[..., -1:]
    return squares, gram[:, None, -1] - corrections.sum(axis=2)


def _compute_mean_residual(mean_squares: Array) -> Array:
    return np.sqrt(np.maximum(mean_squares, 0) + _MIN_RESIDUAL**2).mean(axis=0)


def _select_best_models(models: Array, scores: Array, beam_width: int) -> tuple[Array, Array]:
    models, first = np.unique(models, axis=0, return_index=True)
    order = np.argsort(scores[first], kind="stable")[:beam_width]
    return models[order], scores[first][order]


def _add_ridge(grams: Array) -> Array:
    diagonal = np.arange(grams.shape[1])
    # A term may be 0, up to rounding, in all environments but the one left out.
    entries = grams[:, diagonal, diagonal]
    grams[:, diagonal, diagonal] = entries * (1 + _RIDGE) + 1e-24 * entries.max(axis=0) + 1e-200
    return grams
