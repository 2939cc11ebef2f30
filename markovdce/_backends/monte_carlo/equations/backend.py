"""The backend "monte_carlo" on SDEs, ODEs and maps."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby, product

import numpy as np

from ...._core.state_space import Name
from ...._models.equations.differential import DifferentialEquations
from ...._models.equations.maps import Map
from ...._models.linear import LinearSystem
from ...._models.system import System
from ...._quantifiers import definitions
from ...._quantifiers.base import Quantifier
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._quantifiers.options import SAMPLING_METHOD, Options
from ...._quantifiers.spectra import SpectralEffect, Spectrum
from ...._utils.arrays import Array
from ...._utils.imports import defer_import
from ...base import Backend, Cost, FunctionTable, ValueAndError

_SAMPLE_COUNT = 2**20  # typical at the default tolerance
_defer_import = partial(defer_import, __package__)


def _compute_information(system: System, quantifiers: Sequence[Quantifier], options: Options) -> list[ValueAndError]:
    from .rates import compute_rates  # the imports load SciPy
    from .trajectories.information import compute_information

    return (compute_rates if quantifiers[0].is_rate else compute_information)(system, quantifiers, options)


def _apply_to_each(function: Callable[..., ValueAndError]) -> Callable[..., list[ValueAndError]]:
    return lambda system, quantifiers, options: [function(system, quantifier, options) for quantifier in quantifiers]


_INFORMATION_QUANTIFIERS = (
    definitions.TransferEntropy,
    definitions.CausationEntropy,
    definitions.AyPolaniFlow,
    definitions.LiangKleemanFlow,
    definitions.FrozenSourceFlow,
)
# Each function takes a batch of quantifiers that have the same initial condition, horizon and history.
FUNCTIONS: FunctionTable = {
    **dict.fromkeys(_INFORMATION_QUANTIFIERS, _compute_information),
    **dict.fromkeys(
        (definitions.AverageCausalEffect, definitions.TargetMean), _defer_import(".means", "compute_means")
    ),
    **dict.fromkeys(
        (definitions.VarianceEffect, SpectralEffect),
        _defer_import(".trajectories.long_run", "compute_relative_changes"),
    ),
    Spectrum: _apply_to_each(_defer_import(".trajectories.long_run", "compute_spectrum")),
    DynamicalCausalEffect: _apply_to_each(_defer_import(".trajectories.dce", "compute_dce")),
}


def _get_batch_key(quantifier: Quantifier) -> tuple[Callable[..., list[ValueAndError]], Hashable]:
    return FUNCTIONS[type(quantifier)], (id(quantifier.initial), quantifier.horizon, getattr(quantifier, "history", 1))


class EquationSamplingBackend(Backend[System]):
    name, system_types, functions = SAMPLING_METHOD, (DifferentialEquations, Map, LinearSystem), FUNCTIONS

    def estimate_cost(self, system: System, quantifier: Quantifier) -> Cost:
        return Cost(1000 * _SAMPLE_COUNT * len(system.variables), 8 * _SAMPLE_COUNT)

    def compute_effects(
        self, system: System, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield each effect. Consecutive quantifiers with the same batch key share an ensemble."""
        for (function, _), batch in groupby(quantifiers, _get_batch_key):
            with np.errstate(all="ignore"):
                results = function(system, list(batch), options)
            yield from results

    def prepare_table(
        self, system: System, sources: Sequence[Name], targets: Sequence[Name], options: Options
    ) -> Callable[[Quantifier], tuple[Array, Array]]:
        """Return the function from a quantifier to its values [target, source, component] and errors for all pairs."""
        pairs = list(product(targets, sources))

        def compute_table(template: Quantifier) -> tuple[Array, Array]:
            quantifiers = [template.with_pair(source, target) for target, source in pairs if source != target]
            results = self.compute_effects(system, quantifiers, options)
            rows = [np.append(*next(results)) if source != target else np.zeros(1) for target, source in pairs]
            table = np.reshape(np.broadcast_arrays(*rows), (len(targets), len(sources), -1))
            return table[..., :-1], table[..., -1]

        return compute_table


BACKEND = EquationSamplingBackend()
