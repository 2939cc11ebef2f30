"""Initial conditions. `parse_initial` validates one, and applies the permanent interventions at time 0."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from .._utils.errors import InputError, make_unknown_error
from .state_space import Name

STATIONARY, UNIFORM, MODEL_START = "stationary", "uniform", "start"


@dataclass(frozen=True, eq=False)
class InitialCondition:
    """The distribution of the state at time 0. It is accepted wherever `initial` or `start` is.

    The entries of `values`, the variables of `joint` and the remaining variables are mutually independent. A variable
    under a permanent intervention starts at the value of that intervention, whatever is given here.

    Parameters
    ----------
    values : mapping, optional
        The initial value of each named variable. On a chain, this is a label, or a dict of probabilities by label. On
        equations, it is a number or a scipy.stats distribution.
    rest : "stationary", "uniform" or label, default "stationary"
        The remaining variables have their joint stationary marginal distribution, or are uniformly distributed, or
        all have this one value.
    joint : Distribution or scipy.stats.multivariate_normal, optional
        The joint distribution of several variables. `values` overrides it.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.25] * 4] * 4, {"x": 2, "y": 2})
    >>> chain.propagate(md.InitialCondition({"x": {0: 0.25, 1: 0.75}}, rest=0), 0).to_numpy()
    array([[0.25, 0.  ],
           [0.75, 0.  ]])
    """

    values: Mapping[Any, Any] = field(default_factory=dict)
    rest: str | float = STATIONARY
    joint: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping):
            raise InputError(f"`values` must be a dict by variable, got {self.values!r:.60}. Pass it as `joint`.")
        if not isinstance(self.rest, str | Real):
            raise InputError(f"`rest` must be 'stationary', 'uniform' or one label, got {self.rest!r:.60}.")
        if self.joint is not None and not _is_joint_distribution(self.joint):
            raise InputError(f"`joint` must be a Distribution or a multivariate_normal, got {self.joint!r:.60}.")
        object.__setattr__(self, "values", dict(self.values))

    @property
    def sets_variables(self) -> bool:
        """Whether `values` or `joint` sets any variable."""
        return bool(self.values) or self.joint is not None

    @property
    def is_random(self) -> bool:
        """Whether `values`, `joint` or a uniform `rest` gives any variable a distribution instead of one value."""
        is_numeric = all(isinstance(value, Real | str) for value in self.values.values())
        return self.joint is not None or self.rest == UNIFORM or not is_numeric

    @property
    def is_stationary(self) -> bool:
        """Whether this is the stationary distribution."""
        return self.rest == STATIONARY and not self.sets_variables


def _is_joint_distribution(value: object) -> bool:
    return hasattr(value, "cov_object") or hasattr(value, "probabilities")


def parse_initial(
    initial: object,
    names: Collection[Name],
    interventions: Mapping[str, Any],
    keywords: Collection[str] = (UNIFORM,),
) -> InitialCondition:
    """Return the argument `initial` or `start` of a system with the state variables `names`. This is idempotent.

    The `rest` of the result is STATIONARY or one of `keywords`. Each entry of `interventions` overrides the value of
    its variable; an entry of None removes a variable whose equation determines its initial value.
    """
    if isinstance(initial, InitialCondition):
        condition = initial
    elif isinstance(initial, Mapping):
        condition = InitialCondition(initial)
    elif isinstance(initial, str) and initial in keywords:
        condition = InitialCondition(rest=initial)
    elif _is_joint_distribution(initial):
        condition = InitialCondition(joint=initial)
    else:
        choices = "".join(f"{keyword!r}, " for keyword in keywords)
        raise InputError(
            f"An initial condition must be a dict of values, {choices}an md.InitialCondition, a Distribution or, for "
            f"equations, a scipy.stats.multivariate_normal, got {initial!r:.60}. "
            "Convert an array with chain.distribution(array)."
        )
    known = dict.fromkeys(names)
    joint_names = getattr(condition.joint, "variables", () if condition.joint is None else known)
    for name in (*condition.values, *joint_names):
        if name not in known:
            raise make_unknown_error("variable", name, known, " in the initial condition")
    values, rest = dict(condition.values), condition.rest
    if rest not in (STATIONARY, UNIFORM, *keywords):
        omitted = [name for name in known if (name if isinstance(name, str) else name[0]) not in joint_names]
        values, rest = dict.fromkeys(omitted, rest) | values, STATIONARY
    elif rest == UNIFORM and UNIFORM not in keywords:
        raise InputError("`rest` cannot be 'uniform', because the variables are unbounded. Give a number.")
    values |= interventions
    values = {name: value for name, value in values.items() if value is not None or name not in interventions}
    return replace(condition, values=values, rest=rest)
