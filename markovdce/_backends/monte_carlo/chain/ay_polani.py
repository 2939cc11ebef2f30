"""The Ay-Polani flow: the mean, over sampled states, of the information that an independent source gives."""

import math
from dataclasses import dataclass

import numpy as np

from ...._core.entropy import compute_conditional_information
from ...._estimators.jackknife import GROUP_COUNT, UNOBSERVED_COUNT
from ...._estimators.sequential import Estimator
from ...._utils.arrays import Array
from ...base import Unsupported
from ..bit_parallel.counting import ALL_ONES, tabulate_columns, validate_cell_count
from .interventions import ARM_WORK, list_settings
from .prediction import Predictor, Snapshot, Trajectories, count_values

_ENTROPY_BIAS = 0.6  # bounds the bias of a plug-in entropy, times the replicate count, for each degree of freedom
_MAX_REPLICATE_COUNT = 2**14
_REPLICATED_BATCH_RATIO = 8  # the words of replicates for each word of sampled states


@dataclass(frozen=True)
class _Flow:
    """The flows from one source. The cells are the sample count, the information, and a bound on its bias.

    Beyond one step, the distribution of the outcome in each state is itself estimated from `replicate_count`
    trajectories. That overestimates the information by between 0 and `replicate_bias`.
    """

    predictor: Predictor
    source: list[int]
    targets: list[list[int]]
    replicate_count: int
    replicate_bias: float

    def accumulate_information(self, samples: Trajectories, items: Array, rng: np.random.Generator) -> Array:
        present, targets = samples.history[-1], [self.targets[item] for item in items]
        frequencies = count_values(present, self.source)
        if self.replicate_count:
            tables = self._predict_by_replicates(present, targets, samples.seed)
        else:
            tables = self._predict_exactly(present, targets, samples.seed)
        sample_count = frequencies.sum(axis=1, keepdims=True)
        weights = (frequencies / sample_count)[:, None, :, None, None]
        sums = []
        for counts, outcomes in tables:
            information = compute_conditional_information(weights * outcomes[..., None], weights)
            # The information is concave in the source's frequencies, which are estimates.
            bias = np.ptp(outcomes, axis=-2).sum(axis=-1) * (frequencies.shape[1] - 1) / sample_count
            sums.append([counts.sum(axis=1), (counts * information).sum(axis=1), (counts * bias).sum(axis=1)])
        return np.transpose(sums, (2, 0, 1))

    def _predict_exactly(self, present: Snapshot, targets: list[list[int]], seed: int) -> list[tuple[Array, Array]]:
        """Return for each target the counts [group, row] and the distributions [group, row, arm, outcome]."""
        settings = list_settings(self.predictor, self.source)
        arms = [self.predictor.run_trajectories(present.intervene(values), seed) for values in settings]
        tables = []
        for target in targets:
            readouts = [self.predictor.create_readout(future, target) for future in arms]
            levels, counts = tabulate_columns([c for readout in readouts for c in readout.columns], present.word_count)
            width = len(readouts[0].columns)
            outcomes = [
                item.decode(levels[arm * width :][:width], counts.shape[1]) for arm, item in enumerate(readouts)
            ]
            tables.append((counts, np.maximum(np.stack(outcomes, axis=1), 0)[None]))
        return tables

    def _predict_by_replicates(
        self, present: Snapshot, targets: list[list[int]], seed: int
    ) -> list[tuple[Array, Array]]:
        """Return the same as `_predict_exactly`, with a row for each of a subset of the sampled states."""
        predictor, groups = self.predictor, present.states.reshape(len(present.states), GROUP_COUNT, -1)
        word_count = max(1, _REPLICATED_BATCH_RATIO * groups.shape[-1] // self.replicate_count)
        outcomes: list[list[list[Array]]] = []
        for index, word in enumerate(np.linspace(0, groups.shape[-1], word_count, endpoint=False, dtype=int)):
            bits = np.unpackbits(groups[..., word].copy().view(np.uint8), axis=1, bitorder="little")
            replicates = Snapshot(predictor.simulator, (bits * ALL_ONES).repeat(self.replicate_count // 64, axis=1))
            settings = list_settings(predictor, self.source)
            arms = (predictor.run_trajectories(replicates.intervene(values), seed + 1 + index) for values in settings)
            outcomes.append(
                [[predictor.sum_outcomes(arm, target, bits.shape[1]) for target in targets] for arm in arms]
            )
        tables = []
        for item in range(len(targets)):
            table = np.array([[arm[item] for arm in arms] for arms in outcomes]) / self.replicate_count
            table = table.reshape(*table.shape[:2], GROUP_COUNT, 64, -1).transpose(2, 0, 3, 1, 4)
            tables.append((np.ones((GROUP_COUNT, 64 * word_count)), table.reshape(GROUP_COUNT, -1, *table.shape[3:])))
        return tables

    def compute_flow(self, sums: Array) -> Array:
        information = sums[..., 1:2] / sums[..., :1]
        return np.asarray(information - np.minimum(information, self.replicate_bias) / 2)

    def bound_biases(self, total: Array) -> Array:
        return np.asarray(total[:, 2] / total[:, 0] + np.minimum(total[:, 1] / total[:, 0], self.replicate_bias) / 2)


def create_ay_polani_estimator(
    predictor: Predictor, source: list[int], targets: list[list[int]], tolerance: float
) -> Estimator[Trajectories]:
    arm_count, outcome_count = len(list_settings(predictor, source)), max(map(predictor.count_outcomes, targets))
    validate_cell_count(arm_count * outcome_count)
    replicate_count, replicate_bias, work_ratio = 0, 0.0, 1
    if any(predictor.durations):
        # Half of the bias enters the error, and may take up a third of the smallest tolerance.
        bias_numerator = _ENTROPY_BIAS * max(outcome_count - 1, 1)
        replicate_count = max(64, 1 << math.ceil(math.log2(max(15 * bias_numerator / tolerance, 1))))
        if replicate_count > _MAX_REPLICATE_COUNT:
            raise Unsupported(
                f"bounding the bias of the Ay-Polani flow at this horizon and tolerance={tolerance:g} needs "
                f"{replicate_count:,} trajectories from each sampled state, and the limit is {_MAX_REPLICATE_COUNT:,}"
            )
        replicate_bias, work_ratio = bias_numerator / replicate_count, _REPLICATED_BATCH_RATIO
    flow = _Flow(predictor, source, targets, replicate_count, replicate_bias)
    max_information = math.log(max(arm_count, 2)) * max(map(predictor.get_rate_bound, targets))
    return Estimator(
        accumulate=flow.accumulate_information,
        evaluate=flow.compute_flow,
        pseudo_counts=UNOBSERVED_COUNT * np.array([[1, max_information, 0], [1, 0, 0]]),
        item_count=len(targets),
        shared_work=work_ratio * arm_count * predictor.batch_work,
        item_work=work_ratio * arm_count * ARM_WORK,
        bound_biases=flow.bound_biases,
    )
