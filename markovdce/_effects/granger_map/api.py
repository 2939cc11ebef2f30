"""Granger causality of an SDE's linearization, as a function of the point in state space."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..._core.entropy import get_information_unit
from ..._core.state_space import Names, resolve_names
from ..._discretize.refinement.driver import validate_equations
from ..._models.equations.differential import SDE
from ..._models.linear import LinearSDE
from ..._models.system import System, resolve_subsystems, validate_disjoint
from ..._quantifiers.options import DEFAULT_TOLERANCE
from ..._quantifiers.result import format_unit
from ..._utils import memory
from ..._utils.arguments import validate_mapping
from ..._utils.arrays import Array
from ..._utils.display import format_html_text
from ..._utils.errors import InputError, Undefined, format_names
from ..._utils.validation import validate_array, validate_positive
from ..information_flows import granger_causality
from .averaging import StableSetAverage, average_over_stable_set
from .rates import LocalLinearization


def granger_map(
    system: System,
    *,
    source: Names,
    target: Names,
    given: Names = (),
    base: float = math.e,
    tolerance: float = DEFAULT_TOLERANCE,
) -> GrangerMap:
    r"""Compute the local Granger causality rate of an SDE as a function of the state.

    At each point :math:`z`, the SDE is approximated by the linear system

    .. math:: d\xi = J(z)\,\xi\,dt + dW, \qquad \operatorname{cov}(dW) = \Gamma(z)\,dt,

    where :math:`J` is the Jacobian of the drift and :math:`\Gamma` is the noise covariance. The local rate is the
    Granger causality rate of that system. It is defined on the stable set, where every eigenvalue of :math:`J(z)` has a
    negative real part.

    Parameters
    ----------
    system : SDE or LinearSDE
        The model.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    given : str or sequence of str, optional
        Variables whose past is conditioned on. Variables outside `source`, `target` and `given` are unobserved.
    base : float, default e
        Logarithm base; 2 gives bits.
    tolerance : float, default 1e-4
        Relative error tolerance of `GrangerMap.average` and `GrangerMap.stable_mass`.

    Returns
    -------
    GrangerMap
        An object that evaluates the local rate and its stationary average.

    Raises
    ------
    Undefined
        If `system` is not an SDE, or if `do` has fixed a variable of `source`, `target` or `given`.

    References
    ----------
    Hlinka, Eqs. 16 and 17.

    Examples
    --------
    >>> import markovdce as md
    >>> model = md.SDE({"x": "x - x^3 + y", "y": "-y"}, {"x": 1, "y": 1})
    >>> round(md.granger_map(model, source="y", target="x").at({"x": 1, "y": 0}), 9)  # √2 − 1
    0.414213562
    """
    sources, targets = resolve_subsystems(system, source, target)
    if not isinstance(system, SDE | LinearSDE):
        raise Undefined(
            f"`system` must be an SDE for a Granger map, got a {type(system).__name__}. Use md.granger_causality for a "
            "VAR, to_sde() for a reaction network, or md.transfer_entropy."
        )
    conditioning = resolve_names(given, system.variables, " in `given`")
    validate_disjoint(sources, conditioning, "given")
    model = cast(SDE, validate_equations(system))
    if intervened := [name for name in sources + targets + conditioning if name in model.intervened_variables]:
        raise Undefined(f"{format_names(intervened)} is fixed by `do`, so it has no drift to linearize. Omit it.")
    linearization = LocalLinearization(model, sources, targets, [name for name in conditioning if name not in targets])
    return GrangerMap(linearization, isinstance(system, LinearSDE), base, validate_positive(tolerance, "tolerance"))


class GrangerMap:
    """The local Granger causality rate of an SDE, as a function of the state.

    Create it with `granger_map`. The stationary distribution is computed on the first access to `average`, `error` or
    `stable_mass`.

    Parameters
    ----------
    linearization : LocalLinearization
        The SDE, with its source, target and conditioning variables.
    is_linear : bool
        Whether the SDE is linear, so that the local rate is constant.
    base : float
        Logarithm base of the rates.
    tolerance : float
        Relative error tolerance of `average` and `stable_mass`.

    Attributes
    ----------
    unit : str
        The unit of the rates, such as "nats per unit time".
    """

    def __init__(self, linearization: LocalLinearization, is_linear: bool, base: float, tolerance: float) -> None:
        self._linearization, self._is_linear, self._base, self._tolerance = linearization, is_linear, base, tolerance
        unit, self._unit_size = get_information_unit(base)
        self.unit = format_unit(unit, True)

    def at(self, point: Mapping[str, float]) -> float:
        """Compute the local rate at one point.

        Parameters
        ----------
        point : mapping of str to float
            The value of each variable.

        Returns
        -------
        float
            The local rate, in `unit`.

        Raises
        ------
        Undefined
            If `point` is outside the stable set.
        InputError
            If `point` omits a variable, or is outside the model's `bounds`.
        """
        points = self._parse_points(point)
        if points.ndim > 1:
            raise InputError("`at` takes one number for each variable. For arrays of points, use `over`.")
        linearization, names = self._linearization, self._linearization.model.dynamic_variables
        (drift,), (noise,) = linearization.evaluate_matrices(points[:, None])
        system = LinearSDE(drift, noise, names)
        if system.stationary_transition is None:
            location = ", ".join(f"{name} = {value:g}" for name, value in zip(names, points, strict=True))
            raise Undefined(
                f"The point {location} is outside the stable set: {system.describe_instability()}. Local Granger "
                "causality is defined only at stable points; `over` returns NaN at the others."
            )
        roles: Any = {"source": linearization.source, "target": linearization.target, "given": linearization.given}
        return granger_causality(system, **roles, base=self._base).value

    def over(self, points: Mapping[str, Any]) -> Array:
        """Compute the local rates at an array of points.

        Parameters
        ----------
        points : mapping of str to array_like
            The values of each variable. The arrays are broadcast together.

        Returns
        -------
        numpy.ndarray
            The local rates in `unit`, with the broadcast shape. They are NaN outside the stable set.

        Raises
        ------
        InputError
            If `points` omits a variable, does not broadcast, or has a value outside the model's `bounds`.

        Examples
        --------
        >>> import markovdce as md
        >>> model = md.SDE({"x": "x - x^3 + y", "y": "-y"}, {"x": 1, "y": 1})
        >>> md.granger_map(model, source="y", target="x").over({"x": [-1, 0, 1], "y": 0}).round(3)
        array([0.414,   nan, 0.414])
        """
        grid = self._parse_points(points)
        return self._linearization.compute_rates(grid.reshape(len(grid), -1)).reshape(grid.shape[1:]) / self._unit_size

    @property
    def average(self) -> float:
        """The stationary mean of the local rate, conditional on the stable set (Hlinka, Eq. 17)."""
        if not self.stable_mass:
            raise Undefined(
                "The stable set has stationary probability 0, so `average` is undefined. Use md.transfer_entropy."
            )
        return self._average.value / self._unit_size

    @property
    def error(self) -> float:
        """An estimate of the numerical error of `average`."""
        return self._average.error / self._unit_size

    @property
    def stable_mass(self) -> float:
        """The stationary probability of the stable set."""
        return self._average.stable_mass

    @cached_property
    def _average(self) -> StableSetAverage:
        if not self._is_linear:
            return average_over_stable_set(self._linearization, self._tolerance)
        value = self.at(dict.fromkeys(self._linearization.model.dynamic_variables, 0.0)) * self._unit_size
        return StableSetAverage(value, 1e-13 * value if value < math.inf else 0.0, 1.0)

    def _parse_points(self, points: Mapping[str, Any]) -> Array:
        model = self._linearization.model
        values = validate_mapping(points, "point", model.dynamic_variables)
        if missing := [name for name in model.dynamic_variables if name not in values]:
            raise InputError(f"The point has no value for {format_names(missing)}. Give one for each variable.")
        rows = [validate_array(values[name], name) for name in model.dynamic_variables]
        try:
            count = math.prod(np.broadcast_shapes(*(row.shape for row in rows)))
        except ValueError:
            shapes = format_names([row.shape for row in rows])
            raise InputError(f"The shapes {shapes} do not broadcast. Use numpy.meshgrid.") from None
        memory.require_bytes(16 * count * (len(rows) + 1), f"A map of {count:,} points", "Use fewer points.")
        for name, row in zip(model.dynamic_variables, rows, strict=True):
            low, high = model.bounds.get(name, (-math.inf, math.inf))
            if (outside := (row < low) | (row > high)).any():
                raise InputError(f"{name} = {row[outside][0]:g} is outside the model's `bounds`, [{low}, {high}].")
        return np.array(np.broadcast_arrays(*rows))

    def __repr__(self) -> str:
        text = (
            f"<GrangerMap from {format_names(self._linearization.source)} to {format_names(self._linearization.target)}"
        )
        if "_average" not in vars(self):
            return f"{text}, in {self.unit}>"
        mean = f"average {self.average:.6g} ± {self.error:.1g} {self.unit}, " if self.stable_mass else ""
        return f"{text}: {mean}stable mass {self.stable_mass:.4g}>"

    def _repr_html_(self) -> str:
        return format_html_text(repr(self))
