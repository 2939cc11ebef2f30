"""The backend "monte_carlo" on reaction networks that count molecules."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...._core.initial import MODEL_START
from ...._models.reactions import ReactionNetwork
from ...._models.reactions.network import SYSTEM_SIZE_REASON
from ...._quantifiers import definitions
from ...._quantifiers.base import Quantifier
from ...._quantifiers.dce import DynamicalCausalEffect
from ...._quantifiers.options import SAMPLING_METHOD, Options
from ...._utils.imports import defer_import
from ...base import Cost, FunctionTable, Unsupported, ValueAndError
from ...batching import iter_batched_effects
from ..equations.backend import EquationSamplingBackend

_MAX_WORK_IMBALANCE = 3  # of one source in a table, relative to the mean
_SAMPLE_COUNT = 2**16  # typical at the default tolerance
_defer_import = partial(defer_import, __package__)


FUNCTIONS: FunctionTable = {
    definitions.TransferEntropy: _defer_import(".information", "compute_transfer_entropy"),
    definitions.AyPolaniFlow: _defer_import(".information", "compute_ay_polani_rate"),
    definitions.AverageCausalEffect: _defer_import(".means", "compute_average_effects"),  # takes a batch
    definitions.TargetMean: _defer_import(".means", "compute_target_mean"),
    definitions.VarianceEffect: _defer_import(".dce", "compute_variance_effect"),
    DynamicalCausalEffect: _defer_import(".dce", "compute_dce"),
}


class ReactionSamplingBackend(EquationSamplingBackend):
    """It inherits `prepare_table`, which passes all pairs to `compute_effects`."""

    name, system_types, functions = SAMPLING_METHOD, (ReactionNetwork,), FUNCTIONS  # type: ignore[assignment]

    def estimate_cost(self, system: Any, quantifier: Quantifier) -> Cost:
        if not system.counts_molecules:
            raise Unsupported(SYSTEM_SIZE_REASON)
        return Cost(10**4 * _SAMPLE_COUNT * len(system.parsed_reactions), 8 * _SAMPLE_COUNT * len(system.species))

    def compute_effects(
        self, system: Any, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield each effect. They share one limit on work, and the average effects of a source share trajectories."""
        context = _defer_import(".context", "SamplingContext")(options)
        names = [name for item in quantifiers if item.is_information for name in item.variables]

        def compute_batch(batch: list[Quantifier]) -> list[ValueAndError]:
            function = FUNCTIONS[type(item := batch[0])]
            if isinstance(item, definitions.AverageCausalEffect):
                # A table that exceeds the limit then fails at an early source. A burn-in is shared, so it is exempt.
                is_shared = not (item.initial and item.initial.rest == MODEL_START)
                with context.limit_work(1 if is_shared else _MAX_WORK_IMBALANCE * len(batch) / len(quantifiers)):
                    return function(context, system, batch)
            return [function(context, context.get_process(system, names) if item.is_information else system, item)]

        return iter_batched_effects(quantifiers, compute_batch)


BACKEND = ReactionSamplingBackend()
