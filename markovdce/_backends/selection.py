"""Selection of the backend for a system and a quantifier."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from .._chain import MarkovChain
from .._core.initial import InitialCondition
from .._discretize.work_budget import WorkBudgetError, limit_grid_work
from .._models.system import System
from .._quantifiers.base import Quantifier
from .._quantifiers.definitions import WholePastTransferEntropy
from .._quantifiers.options import BACKEND_NAMES, RATE_EQUATION_METHOD, SAMPLING_METHOD, TRAJECTORY_METHOD, Options
from .._utils import memory
from .._utils.cache import clear_cache
from .._utils.errors import InputError, NotConverged, TooLarge
from .base import Backend, Cost, Unsupported

MAX_EXACT_OPERATION_COUNT = 3e10  # about 30 s
MAX_GRID_OPERATION_COUNT = MAX_EXACT_OPERATION_COUNT / 2  # leaves the other half for sampling
EQUATION_SAMPLING_MODULE = f"{SAMPLING_METHOD}.equations"  # has the same name, and its own function table
FILTER_SAMPLING_MODULE = f"{SAMPLING_METHOD}.whole_past"  # likewise
REACTION_SAMPLING_MODULE = f"{SAMPLING_METHOD}.reactions"
_NETWORK_MODULES = {SAMPLING_METHOD: REACTION_SAMPLING_MODULE, RATE_EQUATION_METHOD: RATE_EQUATION_METHOD}
_EXACT_HINT = "Use method='exact', if the model is small enough."
_BIAS_REASON = "the quantifier conditions on all variables, so the bias of its estimate cannot be bounded"


@cache
def load_backend(name: str) -> Backend[Any]:
    """Import a backend on first use, so that a job on a chain does not load the grid code."""
    return import_module(f".{name}.backend", __package__).BACKEND


def select_backend(system: System, quantifier: Quantifier, method: str, rejections: Mapping[str, str]) -> Backend[Any]:
    """Return the first backend that supports `quantifier` and fits in memory, or else the first that supports it.

    `rejections` has the reason of each backend that raised Unsupported while it computed this quantifier. The sampling
    backend is selected only by its name, which `run_with_fallback` substitutes for "auto". The entire past is
    the exception: "auto" samples it where the deterministic backend raises Unsupported.
    """
    reasons, oversized = {}, []
    names = [method] if method in BACKEND_NAMES else [name for name in BACKEND_NAMES if name != SAMPLING_METHOD]
    if method == SAMPLING_METHOD and _is_equation_model(system):
        names = [EQUATION_SAMPLING_MODULE]
    elif method in _NETWORK_MODULES and hasattr(system, "counts_molecules"):
        names = [_NETWORK_MODULES[method]]
    if has_whole_past([quantifier]) and method in ("auto", SAMPLING_METHOD):
        names = [*(names if method == "auto" else ()), FILTER_SAMPLING_MODULE]
    if method != TRAJECTORY_METHOD and not getattr(system, "is_deterministic", False):
        names = [name for name in names if name != TRAJECTORY_METHOD]  # it would ignore the noise
    for backend in map(load_backend, names):
        if not isinstance(system, backend.system_types):
            if backend.name == method:
                reasons[method] = f"it takes a {' or a '.join(kind.__name__ for kind in backend.system_types)}"
        elif backend.name in rejections:
            reasons[backend.name] = rejections[backend.name]
        elif type(quantifier) not in backend.functions:
            is_sampling = backend.name == SAMPLING_METHOD and quantifier.requires_all_variables
            reasons[backend.name] = _BIAS_REASON if is_sampling else "it has no function for this quantifier"
        elif backend.name == "chain":  # no other deterministic backend takes a chain, so its cost decides nothing
            return backend
        else:
            try:
                byte_count = backend.estimate_cost(system, quantifier).byte_count
                # At most one backend takes a given network, and reading the free memory for each pair is slow.
                if hasattr(system, "counts_molecules") or memory.can_allocate(byte_count):
                    return backend
                oversized.append(backend)
            except Unsupported as error:
                reasons[backend.name] = str(error)
    if oversized:
        return oversized[0]  # it may shrink the problem, and otherwise raises TooLarge with the exact size
    if not reasons:
        raise InputError(f"A {type(system).__name__} has no dynamics, and so no future to affect. Give a Map.")
    details = " ".join(f"Method {name!r} does not apply: {reason}." for name, reason in reasons.items())
    hint = "Use method='auto'." if method in BACKEND_NAMES else quantifier.unsupported_hint
    if method == SAMPLING_METHOD and can_sample_effects(system):
        hint = _EXACT_HINT
    raise Unsupported(f"Cannot compute {quantifier.name} on this {type(system).__name__}. {details} {hint}".strip())


def selects_trajectory(system: System, quantifier: Quantifier, method: str) -> bool:
    """Return whether `method` computes `quantifier` from single trajectories."""
    if method != TRAJECTORY_METHOD and not getattr(system, "is_deterministic", False):
        return False
    if quantifier.initial and quantifier.initial.is_random:
        return False
    return select_backend(system, quantifier, method, {}).name == TRAJECTORY_METHOD


def estimate_exact_cost(system: System, quantifiers: Sequence[Quantifier]) -> Cost:
    """Return the cost of computing `quantifiers` without sampling, on a system that can be sampled."""
    if not isinstance(system, MarkovChain):
        costs = [select_backend(system, item, "exact", {}).estimate_cost(system, item) for item in quantifiers]
        return Cost(*map(max, zip(Cost(0, 0), *costs, strict=True)))  # the batch shares its grids
    backend: Any = load_backend("chain")
    return Cost(*backend.estimate_batch_cost(system, quantifiers))


def has_whole_past(quantifiers: Sequence[Quantifier]) -> bool:
    """Return whether a quantifier has an infinite history. Its cost shows only when it runs, so it has no estimate."""
    return WholePastTransferEntropy in map(type, quantifiers)


def can_sample(system: object) -> bool:
    """Return whether `system` is a chain that has a simulator."""
    return isinstance(system, MarkovChain) and system.rules is not None


def can_sample_effects(system: System, initial: InitialCondition | None = None) -> bool:
    """Return whether "auto" may sample effects on `system`. A deterministic model needs a random `initial`."""
    if getattr(system, "is_deterministic", False) and not (initial and initial.is_random):
        return False
    return can_sample(system) or getattr(system, "counts_molecules", False) or _is_equation_model(system)


def _is_equation_model(system: System) -> bool:
    return not isinstance(system, MarkovChain) and isinstance(
        system, load_backend(EQUATION_SAMPLING_MODULE).system_types
    )


def run_with_fallback[T](
    system: System,
    options: Options,
    compute: Callable[[Options], T],
    estimate_cost: Callable[[], Cost],
    initial: InitialCondition | None = None,
) -> T:
    """Return `compute(options)`. The method "auto" becomes "exact" or "monte_carlo", and then the other if that fails.

    `estimate_cost` returns the cost of the exact computation. Sampling is first if that exceeds the budget. The cost of
    a grid shows only as it is refined, so its first attempt is interrupted at `MAX_GRID_OPERATION_COUNT`.
    """
    if options.method != "auto" or not can_sample_effects(system, initial):
        return compute(options)
    if getattr(system, "counts_molecules", False):  # the size of its master equation shows only when it is built
        from .network_selection import run_network_methods

        return run_network_methods(options, compute)
    operation_count, byte_count = estimate_cost()
    is_within_budget = operation_count <= MAX_EXACT_OPERATION_COUNT and memory.can_allocate(byte_count)
    errors: dict[str, Exception] = {}
    methods, grid_budget = ["exact", SAMPLING_METHOD] if is_within_budget else [SAMPLING_METHOD, "exact"], math.inf
    if is_within_budget and _is_equation_model(system):
        grid_budget = MAX_GRID_OPERATION_COUNT
    for method in methods:
        try:
            with limit_grid_work(grid_budget):
                result = compute(replace(options, method=method))
            if len(methods) > 2 and method == SAMPLING_METHOD:
                clear_cache(system)  # the unfinished grids would let a repeated call proceed further
            return result
        except WorkBudgetError:
            grid_budget = math.inf
            methods.append("exact")  # if sampling fails, it resumes from the cached grids
        except (TooLarge, NotConverged, Unsupported) as error:
            if method == "exact" and isinstance(error, Unsupported):
                raise
            errors[method] = error.with_traceback(None)  # the traceback would keep the arrays alive
            if isinstance(error, NotConverged) and _is_equation_model(system) and not memory.can_allocate(byte_count):
                raise  # a grid cannot succeed, and its pilot run could report a false cause
    exact_error, sampling_error = errors["exact"], errors[SAMPLING_METHOD]
    if isinstance(sampling_error, NotConverged) and isinstance(exact_error, TooLarge):
        raise NotConverged(f"{sampling_error} The model is too large for method='exact'.")
    reason = str(sampling_error).removesuffix(f" {_EXACT_HINT}")
    exact_error.args = (f"{exact_error} Sampling is no alternative. {reason}",)  # keeps its best `value` and `error`
    raise exact_error
