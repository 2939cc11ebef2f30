"""The named quantifiers. The docstring of each public function gives the formula."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from .._chain import MarkovChain
from .._core.horizon import parse_horizon, validate_history
from .._core.state_space import Name, resolve_names
from .._models.system import System, resolve_variables
from .._utils.errors import InputError, format_names
from .base import ConditionalQuantifier, Quantifier
from .dce import DynamicalCausalEffect, Variation
from .units import DIMENSIONLESS, TARGET_UNITS


@dataclass(frozen=True, kw_only=True)
class TransferEntropy(ConditionalQuantifier):
    name, title, heading = "transfer_entropy", "transfer entropy", "transfer\nentropy"
    description = "the information that the source gives about the target's future, by any path"
    intervenes_on_source = False

    history: int = 1

    def validate(self, system: System) -> Self:
        """With an infinite `history`, return a WholePastTransferEntropy."""
        resolved, history = super().validate(system), validate_history(self.history)
        if history == math.inf:
            if self.initial is not None:
                raise InputError("With `history` inf, the past is that of the stationary process. Omit `initial`.")
            return cast(Self, WholePastTransferEntropy(**vars(resolved)))
        if history > 1 and system.continuous:
            raise InputError(f"`history` counts steps, so it must be 1 or inf in continuous time, got {history}.")
        return replace(resolved, history=int(history))

    def create_upper_bound(self, names: Sequence[Name]) -> TransferEntropy:
        """Return the transfer entropy from the present of the state variables `names`, which no history exceeds."""
        source = [name for name in names if name not in (*self.target, *self.given)]
        return TransferEntropy(source=source, target=self.target, given=self.given, horizon=self.horizon)


class WholePastTransferEntropy(TransferEntropy):
    """The transfer entropy with `history` inf. It has its own type, because other algorithms compute it."""

    unsupported_hint = (
        "The entire past needs a chain, a reaction network that counts molecules, or a linear system. Use a finite "
        "`history`, or approximate the model with md.discretize or md.linearize_model."
    )


class CausationEntropy(Quantifier):
    name, title, heading = "causation_entropy", "causation entropy", "causation\nentropy"
    description = "the information that the source gives about the target's future, given all other variables"
    intervenes_on_source, requires_all_variables = False, True


class AyPolaniFlow(Quantifier):
    name, title, heading = "ay_polani_flow", "Ay-Polani flow", "Ay-\nPolani"
    description = "causation entropy, with the source made independent of all other variables"


class LiangKleemanFlow(Quantifier):
    name, title, heading = "liang_kleeman_flow", "Liang-Kleeman flow", "Liang-\nKleeman"
    description = "how much fixing the source raises the log probability of the target's present value"
    is_flow = True


class FrozenSourceFlow(Quantifier):
    name, title, heading = "frozen_source_flow", "frozen-source flow", "frozen\nsource"
    description = "the entropy that the target's future loses when the source is fixed"
    is_flow = True


@dataclass(frozen=True, kw_only=True)
class WindowedFlow(Quantifier):
    name, title, heading = "windowed_flow", "windowed flow", "windowed\nflow"
    description = "a flow between transfer entropy and the Liang-Kleeman flow"
    is_flow = requires_all_variables = True

    initial_window: float
    distinction_window: float

    def validate(self, system: System) -> Self:
        for name, window in {
            "initial_window": self.initial_window,
            "distinction_window": self.distinction_window,
        }.items():
            if not isinstance(window, Real) or not window >= 0:
                raise InputError(f"`{name}` must be a number >= 0 or math.inf, got {window!r}.")
        return super().validate(system)

    def validate_coverage(self, state_variables: Iterable[Name]) -> None:
        """Raise InputError unless the source and the target include all `state_variables`."""
        if missing := [name for name in state_variables if name not in self.variables]:
            raise InputError(
                f"The windowed flow is for two subsystems that cover all variables. Add {format_names(missing)} to "
                "`source` or `target`."
            )


@dataclass(frozen=True, kw_only=True)
class AverageCausalEffect(Quantifier):
    """After validation, `values` is None or a list of two dicts, each with a value for every source variable."""

    name, title, heading = "average_causal_effect", "average effect", "average\neffect"
    description = "the target's mean after setting the source to its second value, minus that for its first"
    is_information, unit = False, TARGET_UNITS

    values: Any = None
    is_derivative: bool = False  # `values` was "derivative", which is also what None means for a continuous source

    def validate(self, system: System) -> Self:
        resolved = super().validate(system)
        if self.values is None:
            return resolved
        if isinstance(self.values, str) and self.values == "derivative":
            if isinstance(system, MarkovChain):
                raise InputError("`values` is 'derivative', but a chain has discrete states. Give a pair (a, b).")
            return replace(resolved, values=None, is_derivative=True)
        if not isinstance(self.values, tuple | list | np.ndarray) or len(self.values) != 2:
            raise InputError(f"`values` must be a pair (a, b) of values or 'derivative', got {self.values!r}.")
        return replace(resolved, values=[parse_source_value(value, resolved.source) for value in self.values])

    def require_values(self) -> list[dict[Name, Any]]:
        """Return `values`, for a backend that computes no derivative."""
        if self.values is None:
            raise InputError("This method computes no derivative. Give the pair (a, b) to compare as `values`.")
        return self.values


def parse_source_value(value: Any, source: list[Name]) -> dict[Name, Any]:
    if isinstance(value, Mapping):
        labels = [value[name] for name in resolve_names(list(value), source, " in `values`")]
    else:
        labels = value.ravel().tolist() if isinstance(value, np.ndarray) else value
        labels = labels if isinstance(labels, tuple | list) else [labels]
    if len(labels) != len(source):
        raise InputError(f"Each of `values` must give one value for each of {format_names(source)}, got {value!r}.")
    return dict(value) if isinstance(value, Mapping) else dict(zip(source, labels, strict=True))


@dataclass(frozen=True, kw_only=True)
class TargetMean(Quantifier):
    """The mean of each target variable at the horizon. It has no source. A screen compares it between systems."""

    name, title = "screen_interventions", "mean"
    is_information, intervenes_on_source, unit = False, False, TARGET_UNITS

    source: list[Name] = field(default_factory=list)
    # The chain whose stationary distribution `initial` refers to. Only "monte_carlo" is given one, at a finite horizon.
    unperturbed: MarkovChain | None = None

    def validate(self, system: System) -> Self:
        target, horizon = (
            resolve_variables(system, self.target, "target"),
            parse_horizon(self.horizon, system.continuous),
        )
        if isinstance(horizon, str | tuple):
            raise InputError(f"`horizon` must be one time or math.inf, got {self.horizon!r}.")
        initial = None if self.initial is None else system.parse_initial(self.initial)
        return replace(self, target=target, horizon=horizon, initial=initial)

    def convert_to_dce(self) -> DynamicalCausalEffect:
        """Return the dynamical causal effect whose distinction is the mean of the first of two equal arms."""
        start = self.initial or {}
        return DynamicalCausalEffect(
            variations=[Variation(start, start)],
            target=self.target,
            horizon=self.horizon,
            distinction=lambda reference, _: reference.compute_means(),
        )


class VarianceEffect(Quantifier):
    name, title, heading = "variance_effect", "variance effect", "variance\neffect"
    description = "the relative change of the target's long-run variance that the coupling causes"
    is_information, has_fixed_horizon, unit = False, True, DIMENSIONLESS

    def validate(self, system: System) -> Self:
        resolved = Quantifier.validate(replace(self, horizon=math.inf) if self.horizon is None else self, system)
        if not isinstance(system, MarkovChain) and (resolved.horizon != math.inf or self.initial is not None):
            raise InputError(
                "On equations the variance effect is a long-run effect, with no `horizon` or `initial`. For those, "
                "use md.dce with md.cut or, for an SDE with additive noise, use it on md.discretize(model)."
            )
        return resolved


class GrangerCausality(ConditionalQuantifier):
    name, title, heading = "granger_causality", "Granger causality", "Granger\ncausality"
    description = "how much the source's entire past improves the linear forecast of the target"
    intervenes_on_source, has_fixed_horizon = False, True
    unsupported_hint = (
        "It is defined for linear Gaussian systems, such as a LinearSDE or a VAR. Use md.transfer_entropy, which is "
        "half of it on a linear system with a long history, or for an SDE md.granger_map."
    )

    def validate(self, system: System) -> Self:
        if self.initial is not None:
            raise InputError(
                "Granger causality conditions on the entire past of the stationary process, so it has no `initial`. "
                "md.transfer_entropy has one."
            )
        return super().validate(system)


# The quantifiers of `md.effects` and the commands: those that need no argument beyond a pair and a horizon.
PAIRWISE_QUANTIFIERS: dict[str, type[Quantifier]] = {
    quantifier_type.name: quantifier_type
    for quantifier_type in (
        TransferEntropy,
        CausationEntropy,
        AyPolaniFlow,
        LiangKleemanFlow,
        FrozenSourceFlow,
        AverageCausalEffect,
        VarianceEffect,
        GrangerCausality,
    )
}
