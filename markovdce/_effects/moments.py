"""The public functions of the effects on the mean and on the variance."""

from collections.abc import Sequence
from typing import Any

from .._chain.pgmpy_adapter import is_network
from .._core.horizon import Horizon
from .._core.state_space import Names
from .._models.system import System
from .._quantifiers import definitions
from .._quantifiers.result import Effect
from . import networks
from .dispatch import compute_effect


def average_causal_effect(
    system: System,
    *,
    source: Names,
    target: Names,
    values: Sequence[Any] | str | None = None,
    horizon: Horizon | None = None,
    initial: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the change of the target's mean between two values of the source.

    .. math:: E[X_t \mid \mathrm{do}(Y_0 = b)] - E[X_t \mid \mathrm{do}(Y_0 = a)]

    The other variables keep their joint marginal. A target of several variables, or several times, gives an array with
    an entry for each.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, ODE, Map, ReactionNetwork or pgmpy.models.DiscreteBayesianNetwork
        The system to analyse. In a Bayesian network, a target whose labels are not numbers has one entry for each
        label: the change of its probability.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    values : pair or "derivative", optional
        The values (a, b). For a source of several variables, each is a tuple or a dict. "derivative" gives
        d E[target(t)] / d source(0), averaged over `initial`, and is the default for a continuous source. On a chain,
        the default is the two labels of a source that has only two.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits. A deterministic model uses its own start instead.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Section II B.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> round(md.average_causal_effect(chain, source="y", target="x", values=(0, 1)).value, 12)
    0.8
    """
    if is_network(system):
        networks.validate_static_arguments(horizon, initial, method)
        return networks.compute_network_average_effect(system, source, target, values)
    return compute_effect(definitions.AverageCausalEffect, **locals())


def variance_effect(
    system: System,
    *,
    source: Names,
    target: Names,
    horizon: Horizon | None = None,
    initial: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the relative change of the target's long-run variance that the coupling causes.

    .. math:: S_{Y \to X} = \sigma_X^2 / \sigma_{X,0}^2 - 1

    The denominator is the variance after `cut`. For a subsystem, the variance is the determinant of the covariance.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    horizon : float, optional
        On a chain, the time after `initial` at which the two systems are compared. The default is `math.inf`.
    initial : Distribution, mapping or "uniform", optional
        On a chain, the initial distribution, which selects among several closed classes.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Eq. 13.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms(
    ...     {"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.25, 0.75])})
    >>> round(md.variance_effect(copy, source="y", target="x").value, 12)
    0.0
    """
    return compute_effect(definitions.VarianceEffect, **locals())
