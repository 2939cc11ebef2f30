"""SciPy's random variables, such as `stats.Normal()` and `stats.Mixture`, as frozen distributions.

This module imports scipy.stats, so import it only when such an object is passed.
"""

import copyreg
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from .arrays import Array

type RandomVariable = Any  # SciPy has no public base class

# SciPy 1.18 unpickles every Normal as a standard one, which would change a mixture in a worker process.
copyreg.pickle(stats.Normal, lambda normal: (partial(stats.Normal, mu=normal.mu, sigma=normal.sigma), ()))


class _Delegation:
    """The methods of a distribution family without parameters, computed by `variable`."""

    def __init__(self, variable: RandomVariable, **options: Any) -> None:
        self.variable = variable
        low, high = variable.support()
        super().__init__(**{"a": low, "b": high, "name": " ".join(str(variable).split()), "shapes": "", **options})

    def _updated_ctor_param(self) -> dict[str, Any]:
        """Return the constructor's arguments, from which SciPy builds the family of a frozen distribution."""
        return {"variable": self.variable}

    def _cdf(self, x: Array) -> Array:
        return self.variable.cdf(x)

    def _sf(self, x: Array) -> Array:
        return self.variable.ccdf(x)

    def _ppf(self, probability: Array) -> Array:
        return self.variable.icdf(probability)

    def _isf(self, probability: Array) -> Array:
        return self.variable.iccdf(probability)

    def _stats(self) -> tuple[float, float, None, None]:
        return self.variable.mean(), self.variable.variance(), None, None

    def _rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        return self.variable.sample(size, rng=random_state)


class ContinuousAdapter(_Delegation, stats.rv_continuous):
    def _pdf(self, x: Array) -> Array:
        return self.variable.pdf(x)


class DiscreteAdapter(_Delegation, stats.rv_discrete):
    def __new__(cls, *_: Any, **__: Any) -> DiscreteAdapter:
        return object.__new__(cls)

    def _pmf(self, x: Array) -> Array:
        return self.variable.pmf(x)

    # A discrete random variable interpolates its cumulative distribution between integers.
    def _cdf(self, x: Array) -> Array:
        return self.variable.cdf(np.floor(x))

    def _sf(self, x: Array) -> Array:
        return self.variable.ccdf(np.floor(x))


def freeze_random_variable(variable: RandomVariable) -> Any:
    """Return the frozen distribution of a scalar `variable`. A normal one becomes `norm`, which has closed forms."""
    if isinstance(variable, stats.Normal):
        return stats.norm(float(variable.mean()), float(variable.standard_deviation()))
    base_names = {base.__name__ for base in type(variable).__mro__}
    return (DiscreteAdapter if "DiscreteDistribution" in base_names else ContinuousAdapter)(variable)()
