"""The public linear systems: `LinearSDE` in continuous time and `VAR` in discrete time."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..._utils.validation import validate_array
from .base import LinearSystem


class LinearSDE(LinearSystem):
    r"""A linear SDE with additive Gaussian noise.

    .. math:: dz = (A z + b)\,dt + dW, \qquad \operatorname{cov}(dW) = \Gamma\,dt

    Here :math:`A` is `drift`, :math:`b` is `intercept` and :math:`\Gamma` is `noise`.

    Parameters
    ----------
    drift : array_like
        A square matrix. ``drift[i, j]`` is the coefficient of variable j in the drift of variable i.
    noise : array_like or float
        The noise covariance matrix, which may be singular; or its diagonal; or one variance for all variables.
    variables : sequence of str, optional
        Variable names. The default is x, y, z for up to three variables, and x0, x1, ... for more.
    intercept : array_like, optional
        The constant term for each variable. The default is 0.
    start : mapping, optional
        Initial values for `simulate`, as numbers or scipy.stats.norm distributions.

    Raises
    ------
    InputError
        If the shapes are inconsistent, an entry is not finite, or `noise` is not a valid covariance.

    References
    ----------
    Smirnov (2022), Eq. 1.

    Examples
    --------
    >>> model = LinearSDE([[-1, 10], [0, -1]], [[1, 0], [0, 1]], ["x", "y"])
    >>> model.stationary().cov.round(9)
    array([[25.5,  2.5],
           [ 2.5,  0.5]])
    """

    continuous = True

    def __init__(
        self,
        drift: ArrayLike,
        noise: ArrayLike,
        variables: Sequence[str] | None = None,
        *,
        intercept: ArrayLike | None = None,
        start: Mapping[str, float] | None = None,
    ):
        matrix = validate_array(drift, "drift")
        if matrix.ndim != 2 or not matrix.size or matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"`drift` must be a square matrix, got shape {matrix.shape}.")
        super().__init__(matrix[None], noise, variables, intercept, start)

    @property
    def drift(self) -> Array:
        """The drift matrix."""
        return self.lag_matrices[0]


class VAR(LinearSystem):
    r"""A vector autoregression with Gaussian noise.

    .. math:: z_t = b + \sum_{k=1}^{p} A_k z_{t-k} + e_t, \qquad \operatorname{cov}(e_t) = \Gamma

    Here :math:`A_k` is ``coefficients[k - 1]``, :math:`b` is `intercept` and :math:`\Gamma` is `noise`.

    Parameters
    ----------
    coefficients : array_like
        One square matrix for each lag, or a single matrix for order 1. ``coefficients[k][i, j]`` is the
        coefficient of variable j, k + 1 steps earlier, in the equation of variable i.
    noise : array_like or float
        The noise covariance matrix, which may be singular; or its diagonal; or one variance for all variables.
    variables : sequence of str, optional
        Variable names. The default is x, y, z for up to three variables, and x0, x1, ... for more.
    intercept : array_like, optional
        The constant term for each variable. The default is 0.
    start : mapping, optional
        Initial values for `simulate`, as numbers or scipy.stats.norm distributions.

    Raises
    ------
    InputError
        If the shapes are inconsistent, an entry is not finite, or `noise` is not a valid covariance.

    References
    ----------
    Hlinka, Eqs. 3 to 5.

    Examples
    --------
    >>> model = VAR([[[0.5, 1], [0, 0]]], [[1, 0], [0, 2]], ["x", "y"])
    >>> model.propagate({"x": 2, "y": 1}, 1).mean
    array([2., 0.])
    """

    continuous = False

    def __init__(
        self,
        coefficients: ArrayLike,
        noise: ArrayLike,
        variables: Sequence[str] | None = None,
        *,
        intercept: ArrayLike | None = None,
        start: Mapping[Any, float] | None = None,
    ):
        lags = validate_array(coefficients, "coefficients")
        if lags.ndim not in (2, 3) or not lags.size or lags.shape[-1] != lags.shape[-2]:
            raise InputError(f"`coefficients` must be one square matrix for each lag, got shape {lags.shape}.")
        super().__init__(lags if lags.ndim == 3 else lags[None], noise, variables, intercept, start)

    @property
    def coefficients(self) -> Array:
        """The coefficient matrices, indexed by (lag - 1, effect, cause)."""
        return self.lag_matrices

    @property
    def order(self) -> int:
        """The number of lags."""
        return len(self.lag_matrices)
