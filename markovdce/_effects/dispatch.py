"""The one path from a public function to a backend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from .._backends.base import Unsupported
from .._backends.companions import compute_effects_with_model_error
from .._backends.selection import (
    can_sample_effects,
    estimate_exact_cost,
    has_whole_past,
    run_with_fallback,
    select_backend,
)
from .._core.entropy import get_information_unit
from .._models.system import System, validate_system
from .._quantifiers.base import Quantifier
from .._quantifiers.options import Options
from .._quantifiers.result import Effect, create_effect
from .._quantifiers.units import INFORMATION
from .._utils.errors import TooLarge


def compute_effect(
    quantifier_type: type[Quantifier],
    system: System,
    *,
    method: str = "auto",
    tolerance: float | None = None,
    base: float = math.e,
    seed: int | None = 0,
    n_jobs: int = 1,
    **arguments: Any,
) -> Effect:
    """Validate the arguments of a public function, and compute its effect."""
    quantifier = quantifier_type(**arguments).validate(validate_system(system))
    options = Options(method=method, requested_tolerance=tolerance, base=base, seed=seed, n_jobs=n_jobs)
    (effect,) = dispatch_effects(system, [quantifier], options)
    return effect


def dispatch_effects(system: System, quantifiers: Sequence[Quantifier], options: Options) -> Iterator[Effect]:
    """Yield the effect of each validated quantifier. With "auto", either all of them are sampled or none."""
    initial = quantifiers[0].initial if quantifiers else None
    if options.method != "auto" or has_whole_past(quantifiers) or not can_sample_effects(system, initial):
        return _iter_effects(system, quantifiers, options, {})
    return iter(
        run_with_fallback(
            system,
            options,
            lambda resolved: list(_iter_effects(system, quantifiers, resolved, {})),
            lambda: estimate_exact_cost(system, quantifiers),
            initial,
        )
    )


def _iter_effects(
    system: System, quantifiers: Sequence[Quantifier], options: Options, rejections: Mapping[str, str]
) -> Iterator[Effect]:
    """Yield the effects. Consecutive quantifiers with one backend form one batch."""
    information_unit = get_information_unit(options.base)
    for backend, group in groupby(quantifiers, lambda item: select_backend(system, item, options.method, rejections)):
        batch = list(group)
        results = compute_effects_with_model_error(backend, system, batch, options)
        for index, quantifier in enumerate(batch):
            try:
                value, error = next(results)
            except Unsupported as reason:
                yield from _iter_effects(system, [quantifier], options, {**rejections, backend.name: str(reason)})
                results = compute_effects_with_model_error(backend, system, batch[index + 1 :], options)
                continue
            except TooLarge:
                raise
            except MemoryError as cause:  # an allocation that no size estimate covered
                raise TooLarge(
                    f"Method {backend.name!r} ran out of memory while computing {quantifier.name} "
                    f"({str(cause) or 'an allocation failed'}). Use a smaller model, or allow the process more memory."
                ) from None
            unit = information_unit if quantifier.unit == INFORMATION else (quantifier.unit, 1.0)
            yield create_effect(value, error, *unit, quantifier.is_rate, backend.name)
