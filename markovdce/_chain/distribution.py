"""Probability distributions over named variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.entropy import compute_entropy, get_information_unit
from .._core.state_space import Name, Names, StateSpace, Values
from .._utils import memory
from .._utils.arrays import Array, make_read_only
from .._utils.display import MAX_DISPLAY_ROWS, format_error, format_html_table, format_supported_digits
from .._utils.errors import InputError, NotConverged, Undefined, format_names
from .validation import get_sum_tolerance, to_real_array

if TYPE_CHECKING:
    import pandas as pd

_MIN_VISIBLE_ERROR = 1e-6  # tables show six decimals


class Distribution:
    """A joint probability distribution of named variables.

    Do not call the constructor. Use `MarkovChain.distribution`, `MarkovChain.stationary`, `MarkovChain.propagate`
    or `query`.

    Parameters
    ----------
    space : StateSpace
        The variables and their states.
    probabilities : numpy.ndarray
        The probability of each state.
    error : float, default 0
        An estimate of the numerical error.
    has_absolute_error : bool, default False
        Whether the error is absolute, so that small probabilities may have no correct digits.
    method : str, default "chain"
        The name of the backend.

    Attributes
    ----------
    error : float
        The error, summed over all states. On a chain from `discretize` or `estimate_chain`, it includes the
        discretization, truncation or sampling error, and it is computed on first use. The error of a sampled
        distribution bounds each probability.
    method : str
        The backend that computed the distribution: "chain", or "monte_carlo" for an estimate from samples.

    Examples
    --------
    >>> import markovdce as md
    >>> chain = md.MarkovChain([[0.25] * 4] * 4, {"x": 2, "y": ["low", "high"]})
    >>> joint = chain.distribution([[0.5, 0.25], [0, 0.25]])
    >>> joint.prob({"y": "high"}), joint.given({"y": "high"}).mean("x"), joint.entropy(base=2)
    (0.5, 0.5, 1.5)
    """

    def __init__(
        self,
        space: StateSpace,
        probabilities: Array,
        error: float = 0.0,
        has_absolute_error: bool = False,
        method: str = "chain",
    ):
        self.space, self.method = space, method
        self.has_absolute_error = has_absolute_error  # if False, `error` is relative to each probability
        self.probabilities = make_read_only(probabilities)
        self.error = float(error)

    @property
    def variables(self) -> Mapping[Any, tuple[Any, ...]]:
        """The labels of each variable, in order."""
        return self.space.variables

    def marginal(self, names: Names) -> Distribution:
        """Compute the marginal distribution of some variables.

        Parameters
        ----------
        names : str, tuple or sequence of them
            The variables to keep, in the order of the result. A variable at a time step is ``(name, step)``.

        Returns
        -------
        Distribution
        """
        resolved = self.space.resolve_names(names)
        probabilities = self.space.sum_onto(self.probabilities, resolved)
        # A sampled error bounds each probability, so it grows with the number of states that are added.
        error = self.error * (math.sqrt(self.space.size / len(probabilities)) if self.method == "monte_carlo" else 1)
        return Distribution(
            self.space.get_subspace(resolved), probabilities, error, self.has_absolute_error, self.method
        )

    def prob(self, values: Values) -> float:
        """Compute the probability that variables have the given labels.

        Parameters
        ----------
        values : mapping
            The label of each named variable. It can also be an `Interval`, or a list that matches any of its entries.

        Returns
        -------
        float
            On a chain from `discretize`, `estimate_chain` or `lump_states`, it has the attribute ``error``.
        """
        weights = self.space.match_states(values)
        return float((self.probabilities[weights] if weights.dtype == bool else self.probabilities * weights).sum())

    def given(self, values: Values) -> Distribution:
        """Condition on the event that variables have the given labels.

        Parameters
        ----------
        values : mapping
            The label of each named variable. It can also be an `Interval`, or a list that matches any of its entries.

        Returns
        -------
        Distribution
            The conditional distribution of all variables, including those in `values`.

        Raises
        ------
        Undefined
            If the event has probability 0.
        NotConverged
            If the probability of the event is too small for the absolute error of a long propagation.
        """
        probabilities = self.probabilities * self.space.match_states(values)
        if not (total := probabilities.sum()):
            raise Undefined(f"{dict(values)} has probability 0, so the conditional distribution is undefined.")
        if not self.has_absolute_error:
            return Distribution(self.space, probabilities / total, self.error, method=self.method)
        from .propagation.krylov_propagation import KRYLOV_TOLERANCE

        if total < 1000 * KRYLOV_TOLERANCE:
            raise NotConverged(
                f"{dict(values)!s:.80} has a probability below {1000 * KRYLOV_TOLERANCE:.0e}, which Krylov propagation "
                "does not resolve. Use md.query with `start` and `given`, which preserves relative accuracy."
            )
        # The error of a sampled total is that of a sum of independent errors.
        factor = 1 + math.sqrt(np.count_nonzero(probabilities)) if self.method == "monte_carlo" else 1
        return Distribution(self.space, probabilities / total, factor * self.error / total, True, self.method)

    def mean(self, name: Name | None = None) -> float:
        """Compute the mean of a variable.

        Parameters
        ----------
        name : str or tuple, optional
            The variable. It can be omitted if the distribution has only one.

        Returns
        -------
        float

        Raises
        ------
        Undefined
            If the labels of the variable are not numbers.
        """
        return float(self.select_variable(name).compute_means()[0])

    def variance(self, name: Name | None = None) -> float:
        """Compute the variance of a variable.

        Parameters
        ----------
        name : str or tuple, optional
            The variable. It can be omitted if the distribution has only one.

        Returns
        -------
        float

        Raises
        ------
        Undefined
            If the labels of the variable are not numbers.
        """
        return float(self.select_variable(name).compute_covariance()[0, 0])

    def entropy(self, base: float = math.e) -> float:
        r"""Compute the joint Shannon entropy, :math:`-\sum_x p(x) \log p(x)`.

        Parameters
        ----------
        base : float, default e
            The base of the logarithm. The default gives nats, and 2 gives bits.

        Returns
        -------
        float
        """
        return float(compute_entropy(self._drop_lagged().probabilities)) / get_information_unit(base)[1]

    def to_numpy(self) -> Array:
        """Return a copy of the probabilities as an array.

        Returns
        -------
        numpy.ndarray
            An array with one axis for each variable.
        """
        distribution = self._drop_lagged()
        shape, codes = distribution.space.shape, distribution.space.codes
        if codes is None:
            return distribution.probabilities.reshape(shape).copy()
        memory.require_bytes(8 * math.prod(shape), f"An array of shape {shape}", "Use to_pandas or a marginal.")
        array = np.zeros(shape)
        array[tuple(codes.T)] = distribution.probabilities
        return array

    def to_pandas(self) -> pd.Series:
        """Return a copy of the probabilities as a Series.

        Returns
        -------
        pandas.Series
            A Series with one index level for each variable.
        """
        import pandas as pd

        visible = self._drop_lagged()
        return pd.Series(visible.probabilities.copy(), index=build_state_index(visible.space), name="probability")

    def __repr__(self) -> str:
        if self.space.size > 2**16:
            return f"<Distribution of {format_names(self.space.visible)}: {self.space.size:,} states>"
        if (error := self._drop_lagged().estimate_max_error()) < _MIN_VISIBLE_ERROR:
            return self.to_pandas().to_frame().to_string(max_rows=32)
        table = self.to_pandas().to_frame(f"probability ± {format_error(error)}")
        return table.to_string(max_rows=32, float_format=lambda value: format_supported_digits(value, error))

    def _repr_html_(self) -> str:
        visible = self._drop_lagged()
        size, caption = visible.space.size, "Distribution"
        indices = np.arange(min(size, MAX_DISPLAY_ROWS))
        if size > MAX_DISPLAY_ROWS:
            indices = np.argpartition(visible.probabilities, -MAX_DISPLAY_ROWS)[-MAX_DISPLAY_ROWS:]
            indices = indices[np.argsort(-visible.probabilities[indices])]
            caption = "Distribution, most probable states first"
        states = [visible.space.get_state_labels(int(index)) for index in indices]
        columns = {name: [state[name] for state in states] for name in visible.space.names}
        heading, cells = "probability ", visible.probabilities[indices].tolist()
        if (error := visible.estimate_max_error()) >= _MIN_VISIBLE_ERROR:
            heading, cells = f"probability ± {format_error(error)}", [format_supported_digits(x, error) for x in cells]
        return format_html_table(caption, columns | {heading: cells}, size)

    def estimate_max_error(self) -> float:
        """Return a bound on the error of each single probability.

        :meta private:
        """
        return self.error

    def _drop_lagged(self) -> Distribution:
        """Marginalize out the lagged values in the state."""
        space = self.space
        return self if space.visible == space.names else self.marginal(space.visible)

    def select_variable(self, name: Name | None) -> Distribution:
        distribution = self._drop_lagged() if name is None else self.marginal(name)
        if len(distribution.space.names) != 1:
            raise InputError(f"Expected exactly one variable. Name one of {format_names(distribution.space.names)}.")
        return distribution

    def compute_means(self) -> Array:
        return self.probabilities @ self.space.get_coordinates()

    def compute_covariance(self) -> Array:
        centered = self.space.get_coordinates() - self.compute_means()
        return (centered.T * self.probabilities) @ centered

    def reindex_to(self, space: StateSpace) -> Array:
        """Return the probabilities of the states of `space`, which has the same variables in any order.

        :meta private:
        """
        if space == self.space:
            return self.probabilities
        states, in_support = space.locate_states(self.space), self.probabilities > 0
        if (is_missing := in_support & (states < 0)).any():
            state = self.space.get_state_labels(int(is_missing.argmax()))
            raise InputError(
                f"The distribution gives positive probability to {state}, which is not a state of this chain."
            )
        return np.bincount(states[in_support], self.probabilities[in_support], space.size)

    def replace_marginal(self, names: Sequence[Name], marginal: Array) -> Array:
        """Return the probabilities when `names` are drawn from `marginal`, independently of the other variables.

        :meta private:
        """
        space, other_names = self.space, self.space.get_other_names(names)
        other_marginal = space.sum_onto(self.probabilities, other_names)
        left, right = space.broadcast_to_states(marginal, names), space.broadcast_to_states(other_marginal, other_names)
        support_size = np.count_nonzero(marginal) * np.count_nonzero(other_marginal)
        if space.codes is not None and np.count_nonzero((left > 0) & (right > 0)) < support_size:
            raise Undefined(
                f"Setting {format_names(names)} independently of the other variables leads to states that the chain "
                "does not list, so their transitions are unknown. Use an effect that stays on the "
                "listed states, such as transfer or causation entropy, or give every variable's value."
            )
        return left * right


def build_state_index(space: StateSpace) -> pd.Index:
    """Return a pandas index with the labels of every state."""
    import pandas as pd

    space.require_memory(len(space.names) + 2, "An index")
    levels = [pd.Index(space.labels[name]) for name in space.names]
    index = pd.MultiIndex(levels, [space.get_column(name) for name in space.names], names=space.names)
    return index if index.nlevels > 1 else index.get_level_values(0)


def parse_distribution(space: StateSpace, array: ArrayLike) -> Distribution:
    """Validate a user's array, which has one axis for each variable or one entry for each state."""
    probabilities = to_real_array(array, "A distribution")
    visible_space = space.get_subspace(space.visible)
    if probabilities.shape == (space.size,) or (space.codes is None and probabilities.shape == space.shape):
        support = space
    elif probabilities.shape in (visible_space.shape, (math.prod(visible_space.shape),)):
        support = StateSpace(visible_space.labels)
    else:
        raise InputError(
            f"The distribution has shape {probabilities.shape}. It must have shape {visible_space.shape}, with one "
            f"axis for each variable, or ({space.size},), with one entry for each state."
        )
    tolerance, probabilities = get_sum_tolerance(probabilities), probabilities.astype(float).ravel()
    if (is_invalid := ~(probabilities >= 0)).any():
        state = support.get_state_labels(index := int(is_invalid.argmax()))
        raise InputError(f"The probability of {state} must be 0 or more, got {probabilities[index]:g}.")
    if abs(probabilities.sum() - 1) > tolerance:
        raise InputError(f"The distribution sums to {probabilities.sum():.12g}, not 1. Divide it by its sum.")
    distribution = Distribution(support, probabilities / probabilities.sum())
    return distribution if space.codes is None else Distribution(space, distribution.reindex_to(space))


def align_vectors(first: tuple[StateSpace, Array], second: tuple[StateSpace, Array]) -> tuple[StateSpace, Array, Array]:
    """Reindex two vectors over the same variables to one space that has the labels of both."""
    if first[0] == second[0]:
        return *first, second[1]
    labels = {name: tuple(dict.fromkeys([*first[0].labels[name], *second[0].labels[name]])) for name in first[0].names}
    union = StateSpace(labels)
    union.require_memory(8, "Comparing the targets of two systems")
    left, right = (np.bincount(union.locate_states(space), vector, union.size) for space, vector in (first, second))
    return union, left, right
