"""The means of variables at one time, for screens."""

from collections.abc import Iterator, Sequence
from copy import replace

import numpy as np

from ..._chain import MarkovChain
from ..._chain.reduction.problem import ReducedProblem
from ..._quantifiers.base import Quantifier
from ..._quantifiers.options import Options
from ..base import ValueAndError
from .planning import divide_batch


def divide_targets(chain: MarkovChain, quantifier: Quantifier) -> Iterator[tuple[Sequence[Quantifier], ReducedProblem]]:
    return divide_batch(chain, [replace(quantifier, target=[name]) for name in quantifier.target])


def compute_target_mean(chain: MarkovChain, quantifier: Quantifier, options: Options) -> ValueAndError:
    means, error = [], 0.0
    for part, problem in divide_targets(chain, quantifier):
        final = problem.predict()
        support = np.flatnonzero(final.probabilities)
        for name in (item.target[0] for item in part):
            coordinates = chain.space.get_subspace([name]).get_coordinates()  # raises unless the labels are numbers
            labels = np.asarray(final.space.labels[name], dtype=float)
            means.append(final.probabilities[support] @ labels[final.space.get_column(name, support)])
            error = max(error, (final.error + 1e-15) * abs(coordinates).max())
    return np.array(means), error
