"""Options that select which effects to compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from ..._core.horizon import RATE, Horizon
from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS, TransferEntropy
from ..._quantifiers.options import Options
from ..._utils.errors import InputError
from ..kinds import TemporalModel
from .common import (
    Command,
    apply_decorators,
    create_repeatable_option,
    create_start_option,
    jobs_option,
    method_option,
    parse_start,
    seed_option,
    tolerance_option,
)


@dataclass(frozen=True)
class EffectSelection:
    """The unparsed values of the options that `add_effect_options` adds."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    quantifiers: tuple[str, ...]
    horizons: tuple[str, ...]
    initial: tuple[str, ...]
    history: float
    bits: bool
    method: str
    tolerance: float | None
    seed: int | None
    jobs: int

    @property
    def is_explicit(self) -> bool:
        """Whether any option selects particular effects."""
        return any((self.sources, self.targets, self.quantifiers, self.horizons, self.initial, self.history != 1))

    def build_keywords(self, model: TemporalModel, default_quantifiers: Sequence[str]) -> dict[str, Any]:
        """Return the keyword arguments of `md.effects`. Without --quantifier, use `default_quantifiers`."""
        default_quantifiers = default_quantifiers if self.history == 1 else [TransferEntropy.name]
        return {
            "quantifiers": [name.replace("-", "_") for name in self.quantifiers] or default_quantifiers,
            "history": int(self.history) if self.history.is_integer() else self.history,
            "horizons": [_parse_horizon(text) for text in self.horizons] or None,
            "base": 2 if self.bits else math.e,
            "initial": parse_start(model, self.initial),
            "source": list(self.sources) or None,
            "target": list(self.targets) or None,
            "method": self.method,
            "tolerance": self.tolerance,
            "seed": self.seed or 0,
            "n_jobs": self.jobs,
        }

    def build_options(self) -> Options:
        return Options(method=self.method, requested_tolerance=self.tolerance, seed=self.seed or 0, n_jobs=self.jobs)


def _parse_horizon(text: str) -> Horizon:
    try:
        return text if text == RATE else tuple(map(float, text.split(","))) if "," in text else float(text)
    except ValueError:
        raise InputError(f"--horizon is {text!r}. Expected a number, inf, rate, or a list such as 1,2.") from None


def add_effect_options(command: Command) -> Command:
    """Add the effect options to `command`, which receives them as the EffectSelection `selection`."""

    @wraps(command)
    def invoke_command(*arguments: Any, **options: Any) -> None:
        selection = EffectSelection(**{name: options.pop(name) for name in EffectSelection.__annotations__})
        command(*arguments, selection=selection, **options)

    horizon_help = "A time, 'inf', 'rate', or a joint future such as '1,2'"
    history_help = "Transfer entropy: the number of known past steps, or 'inf' for the entire past.  [default: 1]"
    return apply_decorators(
        invoke_command,
        create_repeatable_option("--source", "sources", metavar="NAME", description="Only effects of this variable"),
        create_repeatable_option("--target", "targets", metavar="NAME", description="Only effects on this variable"),
        create_repeatable_option(
            "--quantifier", "quantifiers", metavar="Q", description=f"One of {', '.join(PAIRWISE_QUANTIFIERS)}"
        ),
        create_repeatable_option("--horizon", "horizons", metavar="H", description=horizon_help, default="1, or rate"),
        click.option("--history", default=1.0, metavar="N", help=history_help),
        create_start_option("--initial", "The initial distribution", "'uniform', 'start' for reactions,"),
        click.option("--bits", is_flag=True, help="Report information in bits instead of nats."),
        method_option,
        tolerance_option,
        seed_option,
        jobs_option,
    )
