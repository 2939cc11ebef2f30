"""An entropy at three resolutions, and the extrapolation of a difference of two."""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..jackknife import COVERAGE_FACTOR, GROUP_COUNT, Estimate

_MIN_GAIN_RATIO, _MAX_GAIN_RATIO = 0.4, 0.75  # between successive doublings of the resolution
_TIE_SAMPLE_COUNT = 16_000
_NO_GAINS = np.zeros(GROUP_COUNT)


class NoDensityError(Exception):
    """The samples have point masses or lie on a surface. The message completes "The distribution …"."""


def validate_density(values: Array) -> None:
    """Raise NoDensityError if the samples `values` have point masses."""
    subsample = values[:: len(values) // _TIE_SAMPLE_COUNT | 1]
    if len(np.unique(subsample)) < 0.999 * len(subsample):
        raise NoDensityError("has point masses")


class Entropy(NamedTuple):
    """An estimate in nats at the finest resolution."""

    group_values: Array
    gains: Array  # its decrease in the last doubling of the resolution, and in the one before
    bias: float = 0.0  # a bound on the bias that `gains` do not show
    gain_noise: float = 0.0  # the standard deviation of the last gain
    operation_count: float = 0.0  # of the regressions, whose degrees depend on the samples
    group_gains: Array = _NO_GAINS  # the last gain in each group, if the groups measure its noise


def subtract_entropies(first: Entropy, second: Entropy) -> Estimate:
    """Return `first` − `second`. The gains of further doublings are taken to form a geometric series."""
    groups, (gain, previous_gain) = first.group_values - second.group_values, first.gains - second.gains
    noise = math.hypot(first.gain_noise, second.gain_noise)
    group_gains = first.group_gains - second.group_gains
    gain_noise = math.hypot(noise, group_gains.std(ddof=1) / math.sqrt(GROUP_COUNT))
    ratio = np.clip((abs(gain) - 2 * gain_noise) / (abs(previous_gain) + 1e-300), _MIN_GAIN_RATIO, _MAX_GAIN_RATIO)
    remainder = abs(gain) * (1.4 * ratio / (1 - ratio) - 0.5)  # half of the last gain is added to the value
    # The gains of the two terms can cancel at one resolution by accident.
    cancellation = 0.1 * min(abs(first.gains[0]), abs(second.gains[0])) + 0.05 * abs(previous_gain)
    sampling_error = COVERAGE_FACTOR * math.sqrt((groups - group_gains / 2).var(ddof=1) / GROUP_COUNT + noise**2)
    bias = first.bias + second.bias + remainder + cancellation
    return Estimate(*map(np.asarray, (groups.mean() - gain / 2, sampling_error, bias)))
