"""Check that the errors of the transfer entropy of the entire past cover a more accurate reference.

Usage: python tests/benchmarks/calibration_whole_past.py [CHAIN_COUNT]

The chains are random and sticky, in both kinds of time. The reference is the bounds at a tolerance of 1e-3, so the
sampled filter is an independent check of them.
"""

import math
import sys

import numpy as np

import markovdce as md
from markovdce._backends.chain import whole_past


def create_chain(seed):
    rng = np.random.default_rng(seed)
    shape = [(2, 2), (3, 2), (2, 3)][seed % 3]
    identity = np.eye(math.prod(shape))
    rates = rng.dirichlet(np.full(len(identity), 0.5), len(identity)) * 10 ** rng.uniform(-1.3, 0, (len(identity), 1))
    generator, variables = rates - np.diag(rates.sum(axis=1)), dict(zip("xy", shape, strict=True))
    return (
        md.MarkovChain.from_generator(generator, variables)
        if seed % 2
        else md.MarkovChain(identity + generator, variables)
    )


def compute_early_bounds(chain, arguments):
    """Return the first bounds that are within 5%, without the refinement that is otherwise done while it is cheap."""
    original, whole_past.is_converged = whole_past.is_converged, lambda error, size, *_: error <= 0.05 * size
    try:
        return md.transfer_entropy(chain, **arguments)
    finally:
        whole_past.is_converged = original


if __name__ == "__main__":
    ratios = {"early bounds": [], "sampled": []}
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 40):
        chain, arguments = create_chain(seed), {"source": "y", "target": "x", "history": math.inf}
        reference = md.transfer_entropy(chain, **arguments, tolerance=1e-3)
        sampled = md.transfer_entropy(chain, **arguments, method="monte_carlo", seed=seed)
        for name, effect in (("early bounds", compute_early_bounds(chain, arguments)), ("sampled", sampled)):
            ratios[name].append(abs(effect.value - reference.value) / (effect.error + reference.error))
    for name, values in ratios.items():
        print(f"{name}: {sum(x <= 1 for x in values)} of {len(values)} covered; largest ratio {max(values):.2f}")
