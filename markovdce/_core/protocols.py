"""Structural interfaces through which one layer uses another without importing it."""

from typing import Any, Protocol

from numpy.random import Generator

from .._utils.arrays import Array, Block, Sparse


class TransitionOperator(Protocol):
    """A transition matrix P or a generator Q. `_chain.operators.base.Operator` documents the members."""

    size: int
    continuous: bool
    is_explicit: bool
    allow_krylov: bool
    uniformization_rate: float

    @property
    def work(self) -> int: ...
    @property
    def matrix_work(self) -> int: ...
    @property
    def allows_squaring(self) -> bool: ...
    @property
    def rates(self) -> Sparse: ...
    def push_forward(self, distributions: Block, /) -> Block: ...
    def pull_back(self, functions: Block, /) -> Block: ...
    def apply_steps(self, block: Block, step_count: float, forward: bool, /) -> Block: ...
    def to_matrix(self) -> Sparse: ...
    def materialize(self) -> TransitionOperator: ...
    def compute_matrix_power(self, work: int, step_count: int, /) -> tuple[TransitionOperator, int] | None: ...
    def find_known_closed_class(self) -> Array | None: ...


class Simulator[Initial](Protocol):
    """A sampler of trajectories. The last axis of an array of states indexes the trajectories, which may be packed."""

    def sample_initial_states(self, initial: Initial, sample_count: int, rng: Generator, /) -> Array: ...
    def advance_states(self, states: Array, duration: float, rng: Generator, /) -> Array: ...


class EnsembleSimulator(Simulator[Any], Protocol):
    """The operations that sampling a stationary distribution needs. `states` are those of one group."""

    shares_noise: bool  # whether the trajectories of a group have some random numbers in common

    def estimate_work(self, duration: float, /) -> float:
        """Return the number of operations on 64-bit words that advance one group by `duration`."""

    def advance_randomly(self, states: Array, mean_duration: float, rng: Generator, /) -> Array:
        """Advance each trajectory by an independent random duration, which averages over the phases of cycles."""

    def advance_stationary(self, states: Array, duration: float, rng: Generator, /) -> Array:
        """Advance by about `duration`, in any way that preserves the stationary distribution."""

    def count_features(self, first: Array, second: Array, pairwise: bool, /) -> tuple[int, Array, Array, Array]:
        """Return the number of trajectories, and how many have each binary feature in `first`, `second` and both.

        The features are functions of single variables or, if `pairwise`, of two.
        """

    def describe_feature(self, index: int, pairwise: bool, /) -> str: ...
