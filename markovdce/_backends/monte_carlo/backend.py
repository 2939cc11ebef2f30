"""The backend "monte_carlo": estimates from sampled trajectories."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from ..._chain import MarkovChain
from ..._core.state_space import Name
from ..._quantifiers import definitions
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import SAMPLING_METHOD, Options
from ..._utils.arrays import Array
from ..._utils.imports import defer_import
from ..base import Backend, Cost, FunctionTable, Unsupported, ValueAndError

_SAMPLE_COUNT = 2**20  # typical at the default tolerance
_defer_import = partial(defer_import, __package__)


def _compute_dce(chain: MarkovChain, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    if quantifier.distinction == "same_noise":
        return _defer_import(".chain.common_noise", "compute_same_noise_effect")(chain, quantifier, options)
    return _defer_import(".chain.dce", "compute_dce")(chain, quantifier, options)


PAIR_QUANTIFIERS = (
    definitions.TransferEntropy,
    definitions.AyPolaniFlow,
    definitions.LiangKleemanFlow,
    definitions.FrozenSourceFlow,
    definitions.AverageCausalEffect,
)
FUNCTIONS: FunctionTable = {
    **dict.fromkeys(PAIR_QUANTIFIERS, _defer_import(".chain.pairs", "compute_pair_effect")),
    definitions.VarianceEffect: _defer_import(".chain.variance", "compute_variance_effect"),
    definitions.TargetMean: _defer_import(".chain.dce", "compute_target_mean"),
    DynamicalCausalEffect: _compute_dce,
}


class MonteCarloBackend(Backend[MarkovChain]):
    name, system_types, functions = SAMPLING_METHOD, (MarkovChain,), FUNCTIONS

    def estimate_cost(self, system: MarkovChain, quantifier: Quantifier) -> Cost:
        if system.rules is None:
            raise Unsupported("it samples mechanisms, and this chain is defined by a matrix")
        return Cost(10 * _SAMPLE_COUNT * len(system.rules), _SAMPLE_COUNT * len(system.rules) / 2)

    def prepare_table(
        self, system: MarkovChain, sources: Sequence[Name], targets: Sequence[Name], options: Options
    ) -> Callable[[Quantifier], tuple[Array, Array]]:
        """Return the function from a quantifier to its values [target, source, component] and errors for all pairs."""
        from .chain.pairs import PairSampler

        sampler = PairSampler(system, [[name] for name in sources], [[name] for name in targets], options)

        def compute_table(template: Quantifier) -> tuple[Array, Array]:
            if type(template) in PAIR_QUANTIFIERS:
                return sampler.compute_effects(template)
            table = np.zeros((len(targets), len(sources), 2))
            for (row, target), (column, source) in product(enumerate(targets), enumerate(sources)):
                if source != target:
                    table[row, column] = FUNCTIONS[type(template)](system, template.with_pair(source, target), options)
            return table[..., :1], table[..., 1]

        return compute_table


BACKEND = MonteCarloBackend()
