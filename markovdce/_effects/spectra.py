"""The public functions of the power spectrum, and of its change by a coupling or a noise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.state_space import Names
from .._models.system import System
from .._quantifiers.options import SAMPLING_METHOD
from .._quantifiers.result import Effect
from .._quantifiers.spectra import SpectralEffect, Spectrum
from .dispatch import compute_effect

if TYPE_CHECKING:
    import pandas as pd


def spectrum(
    system: System,
    *,
    target: Names,
    frequencies: ArrayLike,
    initial: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> pd.Series:
    r"""Compute the power spectral density of one variable.

    .. math:: W(\omega) = \frac{1}{2\pi} \int \mathrm{cov}(x(t), x(0)) e^{-i \omega t} dt

    W is two-sided: its integral over all ω, or in discrete time over (−π, π), is the variance.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    target : str
        The variable.
    frequencies : array_like
        Angular frequencies, in radians per unit time or per step.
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
    pandas.Series
        The values by frequency. `attrs` has the unit, the method and, if sampled, the largest error.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Fig. 8.

    Examples
    --------
    >>> import markovdce as md
    >>> model = md.LinearSDE([[-1]], [[2 * np.pi]], ["x"])
    >>> md.spectrum(model, target="x", frequencies=[0, 1, 3]).round(12).tolist()
    [1.0, 0.5, 0.1]
    """
    return _create_series(compute_effect(Spectrum, **locals()), frequencies, Spectrum.name)


def spectral_effect(
    system: System,
    *,
    source: Names,
    target: Names,
    frequencies: ArrayLike,
    variation: str = "coupling",
    initial: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> pd.Series:
    """Compute the relative change :math:`W / W_0 - 1` of the target's spectrum that the source causes.

    For a subsystem, W is the determinant of its cross-spectral matrix.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    frequencies : array_like
        Angular frequencies, in radians per unit time or per step.
    variation : {"coupling", "noise"}, default "coupling"
        With "coupling", W₀ is the spectrum after `cut`. With "noise", for equations only, it is the spectrum without
        the part of the source's noise that is uncorrelated with the target's. For two linear subsystems, log1p of
        that effect is the Granger-Geweke spectrum.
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
    pandas.Series
        The values by frequency. `attrs` has the unit, the method and, if sampled, the largest error.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Section IV.

    Examples
    --------
    >>> import markovdce as md
    >>> model = md.LinearSDE([[-1, 2], [0, -1]], [1, 1], ["x", "y"])
    >>> md.spectral_effect(model, source="y", target="x", frequencies=[0, 1]).round(12).tolist()
    [4.0, 2.0]
    """
    return _create_series(compute_effect(SpectralEffect, **locals()), frequencies, SpectralEffect.name)


def _create_series(effect: Effect, frequencies: ArrayLike, name: str) -> pd.Series:
    import pandas as pd

    series = pd.Series(effect.value, pd.Index(np.array(frequencies, dtype=float, ndmin=1), name="frequency"), name=name)
    series.attrs.update(unit=effect.unit, method=effect.method)
    if effect.method == SAMPLING_METHOD:
        series.attrs["error"] = effect.error
    return series
