"""The chemical master equation, as a chain in continuous time."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._chain.approximation.companions import Companions
from ..._chain.approximation.estimators import Refinement
from ..._chain.approximation.truncated_chain import TruncatedChain
from ..._models.reactions import ReactionNetwork
from ..._utils.arguments import is_number
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..._utils.validation import validate_positive
from .propensities import Propensities
from .state_enumeration import Region, enumerate_reachable_states
from .truncation import expand_box, find_truncation

_TARGET_TOLERANCE_FACTOR = 1e-10  # tightens the tolerance of small chains, because moments are sensitive to the tails
_COMPANION_STATE_BUDGET = 3000
_MIN_COMPANION_GROWTH = 1.25  # of the state count, from one truncation to the next


class MasterEquation(TruncatedChain):
    """A truncated chain that keeps its network, and so can recompute the truncation after an intervention."""

    def __init__(self, network: ReactionNetwork, tolerance: float, until: float, extra_states: Array | None = None):
        """Truncate `network`. The region also contains the states that are reachable from `extra_states`."""
        propensities = Propensities(network)
        seeds = start = propensities.build_initial_distribution()
        if extra_states is not None:
            seeds = np.vstack([start[0], extra_states]), np.append(start[1], np.zeros(len(extra_states)))
        target_tolerance = max(tolerance * _TARGET_TOLERANCE_FACTOR, 1e-100)
        region, self.leak, _ = find_truncation(propensities, seeds, until, tolerance, target_tolerance)
        self.space, self.operator = region.build_space(list(propensities.derived)), region.chain.operator
        self._continuous, self._network, self._tolerance, self._region = True, network, tolerance, region
        fixed = [name for name in network.get_fixed_values() if len(self.space.labels.get(name, ())) == 1]
        self.interventions = {name: np.ones(1) for name in fixed}
        self.start, self.error = Distribution(self.space, region.compute_probabilities(start)), self.leak
        if region.exit_rates.any():
            self.until, build_chains = until, partial(_build_larger_truncations, region)
            self.companions = Companions(Refinement(4, is_algebraic=False), build_chains, relative_error=2 * self.leak)

    def do(self, settings: Mapping[str, Any]) -> MarkovChain:
        """Intervene as on any chain. Fixed counts shift the other species, so the truncation is recomputed."""
        intervened, region = super().do(settings), self._region
        species, units = region.propensities.species, region.propensities.units
        free = [index for index, name in enumerate(species) if name not in settings]
        if not (free and region.exit_rates.any()):
            return intervened
        if not all(name in species and is_number(count, math.inf) for name, count in settings.items()):
            return self._validate_contained(intervened)
        network = self._network.do({name: count / units[name] for name, count in settings.items()})
        return MasterEquation(network, self._tolerance, self.until, np.unique(region.states[:, free], axis=0))

    def _validate_contained(self, intervened: MarkovChain) -> MarkovChain:
        on_boundary = self._region.exit_rates[self.space.locate_states(intervened.space)].any(axis=1)
        if (probability := intervened.stationary("uniform").probabilities @ on_boundary) > self._tolerance:
            raise Undefined(
                f"After this intervention, the boundary of the truncation has probability {probability:.2g}, which "
                "would bias every result. Pass integer counts to `do`, or change the reactions and discretize again."
            )
        return intervened


def _build_larger_truncations(region: Region) -> list[MarkovChain]:
    """Return the chains on two successively larger boxes."""
    face_count = int(region.open_faces.sum())
    chains: list[MarkovChain] = []
    growth = max(_MIN_COMPANION_GROWTH, min(_COMPANION_STATE_BUDGET / len(region.states), 4**face_count) ** 0.5)
    for _ in range(2):
        box = expand_box(region, region.open_faces * (growth ** (1 / face_count) - 1))
        region = enumerate_reachable_states(region.propensities, region.states, box)
        space = region.build_space(list(region.propensities.derived))
        chains.append(TruncatedChain.from_chain(MarkovChain.from_operator(space, region.chain.operator)))
    return chains


def build_master_equation(network: ReactionNetwork, tolerance: float, until: float | None = None) -> MasterEquation:
    """Build the chain on the counts that are reachable from the start, with a truncation error below `tolerance`.

    The bound applies up to the time `until`, or at all times if `until` is None.

    >>> import markovdce as md
    >>> chain = build_master_equation(md.ReactionNetwork({"in": " -> A @ 3", "out": "A -> @ 1"}), 1e-4)
    >>> round(chain.stationary().variance("A"), 9), chain.leak < 1e-12
    (3.0, True)
    """
    end_time = math.inf if until in (None, math.inf) else validate_positive(until, "until")
    return MasterEquation(network, tolerance, end_time)
