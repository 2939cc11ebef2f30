"""Groups of Gillespie trajectories, the limit on their work, and sampling in rounds until the tolerance is met."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ...._core.state_space import Name
from ...._estimators.jackknife import GROUP_COUNT
from ...._models.reactions import ReactionNetwork
from ...._models.reactions.gillespie.simulator import GillespieSimulator, spawn_generators
from ...._models.reactions.jump_process import JumpProcess
from ...._quantifiers.options import DEFAULT_SAMPLING_TOLERANCE, Options
from ...._utils import memory
from ...._utils.arrays import Array
from ...._utils.cache import Cache, get_or_compute
from ...._utils.errors import NotConverged
from ...._utils.parallel import run_on_threads
from ...._utils.progress import open_progress_bar
from ...network_selection import MAX_WORK, WORK_FRACTION

GROUP_SIZE = 64  # a batch has this many samples for each group
_STRICT_TOLERANCE_WORK_FACTOR = 10
_MAX_GROWTH = 8
_MAX_UNBOUNDED_BATCH_COUNT = 2**10  # an estimate whose error is still infinite then is abandoned

type Draw = Callable[[int], Array]  # from a number of batches to new samples, indexed [..., group, sample]


class Measurement(NamedTuple):
    """Values, the two parts of their errors, and the scale below which the tolerance is absolute."""

    values: Array
    sampling_errors: Array
    biases: Array
    scales: Array | float = 1.0


class SamplingContext:
    """The random numbers, the remaining work and the stationary ensembles that the effects of one call share."""

    def __init__(self, options: Options) -> None:
        self.options, self.rng = options, np.random.default_rng(options.seed)
        self.remaining_work = (
            MAX_WORK
            * WORK_FRACTION.get()
            * (_STRICT_TOLERANCE_WORK_FACTOR if options.sampling_tolerance < DEFAULT_SAMPLING_TOLERANCE else 1)
        )
        self.initial_error = 0.0  # the total variation error of a given initial distribution
        self.cache = Cache()

    def get_process(self, network: ReactionNetwork, names: Iterable[Name]) -> JumpProcess:
        """Return the process of `names` and their ancestors. Equal subnetworks are the same object."""
        network.validate_counts()
        full = get_or_compute(network, "jump process", lambda: JumpProcess(network))
        process = full.restrict_to_ancestors(names)
        return self.cache.get_or_compute((full, *process.species, None, *process.derived), lambda: process)

    @contextmanager
    def limit_work(self, fraction: float) -> Iterator[None]:
        """Within this context, allow at most `fraction` of the remaining work."""
        reserved = self.remaining_work * max(1 - fraction, 0)
        self.remaining_work -= reserved
        try:
            yield
        finally:
            self.remaining_work += reserved

    def spend_work(self, work: float) -> None:
        """Subtract `work` from the limit, or raise NotConverged if too little remains."""
        self._require_work(work)
        self.remaining_work -= work

    def _require_work(self, work: float) -> None:
        if work > self.remaining_work:
            raise NotConverged(
                f"Gillespie sampling to tolerance={self.options.sampling_tolerance:g} needs over {work:.1e} more "
                f"operations, and the limit leaves {self.remaining_work:.1e}. Use a larger `tolerance`, a shorter "
                "`horizon`, or fewer sources and targets."
            )

    def run_groups(
        self,
        simulators: Sequence[GillespieSimulator],
        states: Array,
        times: Sequence[float] | Array,
        start_time: float = 0.0,
    ) -> Array:
        """Return the paths [species, group, trajectory, time] from `states`. The groups take `simulators` in turn."""
        memory.require_bytes(24 * states.size * len(times), "The sampled trajectories", "Use a larger `tolerance`.")
        generators, max_work = spawn_generators(self.rng, GROUP_COUNT), self.remaining_work / GROUP_COUNT
        tasks = (
            (simulators[group % len(simulators)], states[:, group], times, rng, start_time, max_work)
            for group, rng in enumerate(generators)
        )
        paths, works = zip(
            *run_on_threads(GillespieSimulator.run_trajectories, tasks, self.options.n_jobs), strict=True
        )
        self.remaining_work -= sum(works)
        return np.stack(paths, axis=1)

    def refine_estimate(
        self, draw: Draw, measure: Callable[[Array], Measurement], batch_count: int = 1
    ) -> tuple[Array, Array]:
        """Return the values and errors of `measure`, on more and more samples until each meets the tolerance."""
        initial_work, samples = self.remaining_work, draw(batch_count)
        with open_progress_bar("Sampling") as update_progress:
            while True:
                values, sampling_errors, biases, scales = measure(samples)
                errors = sampling_errors + biases
                limits = self.options.sampling_tolerance * np.maximum(abs(np.nan_to_num(values, posinf=0)), scales / 10)
                if (errors <= limits).all():
                    return values, errors + 10 * self.initial_error * np.maximum(scales, abs(values))
                batch_work, limits = (initial_work - self.remaining_work) / batch_count + 1, np.maximum(limits, 1e-100)
                ratio = float(np.nan_to_num(errors / limits, nan=math.inf, posinf=math.inf).max())
                if ratio < math.inf:
                    min_growth = max(ratio, np.max(sampling_errors / limits) ** 2 / 1.5, 1.2)
                    self._require_work((min_growth - 1) * batch_count * batch_work)
                elif batch_count >= _MAX_UNBOUNDED_BATCH_COUNT:
                    raise NotConverged(
                        "The sampling error is unbounded: the result is infinite, or depends on counts that are too "
                        "rare or too numerous to sample. Use method='exact', or a smaller `target`."
                    )
                growth = min(max(1.2 * ratio * ratio, 1.5), _MAX_GROWTH)
                added_count = math.ceil(min((growth - 1) * batch_count, 0.8 * self.remaining_work / batch_work))
                self._require_work(max(added_count, 0.1 * batch_count) * batch_work)
                memory.require_bytes(4 * growth * samples.nbytes, "The samples", "Use a larger `tolerance`.")
                samples, batch_count = np.concatenate([samples, draw(added_count)], axis=-1), batch_count + added_count
                update_progress()
