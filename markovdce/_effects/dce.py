"""The public function of the general dynamical causal effect."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from .._chain import Distribution
from .._core.horizon import Horizon
from .._core.state_space import Names
from .._models.system import System
from .._quantifiers.dce import DynamicalCausalEffect, Variation
from .._quantifiers.result import Effect
from .._utils.arrays import Array
from .dispatch import compute_effect


def dce(
    system: System,
    variations: Variation | Iterable[Variation],
    *,
    target: Names,
    distinction: str | Callable[[Distribution, Distribution], Any] = "js",
    assemblage: str | Callable[[Array, Array], Any] = "mean",
    horizon: Horizon | None = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute a dynamical causal effect from its variations, distinction and assemblage.

    .. math:: \langle \{ [X_t \mid \text{reference}] \,\|\, [X_t \mid \text{alternative}] \} \rangle

    The braces are the distinction between two distributions of the target X, and the angle brackets are the assemblage
    over variations.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    variations : Variation or iterable of Variation
        The pairs of initial conditions to compare.
    target : str or sequence of str
        The variables whose futures are compared.
    distinction : str or callable, default "js"
        A difference, alternative minus reference ("mean", "variance", "relative_variance", "entropy"); a divergence
        of (reference, alternative) ("kl", "js", "total_variation", "wasserstein", "same_noise"); or a function of
        those two distributions.
    assemblage : str or callable, default "mean"
        "mean" (weighted), "max", or a function of the values and the weights.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    base : float, default e
        The base of the logarithm; 2 gives bits.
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
        If `horizon` is finite and the two arms of a variation give the target different initial distributions.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Eq. 4.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> flip = md.Variation({"x": 0, "y": 0}, {"x": 0, "y": 1})
    >>> round(md.dce(chain, [flip], target="x", distinction="total_variation", horizon=2).value, 12)
    0.64
    """
    return compute_effect(DynamicalCausalEffect, **locals())
