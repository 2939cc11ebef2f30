"""Parsing of the value that an intervention assigns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.state_space import Name, StateSpace
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..distribution import Distribution, parse_distribution
from ..validation import to_real_array


def parse_intervention(space: StateSpace, name: Name, setting: Any) -> Array:
    """Return the probabilities of the labels of `name`, from a label, a dict, a list or a Distribution."""
    if not isinstance(setting, Distribution | Mapping | list | tuple | np.ndarray):
        return space.match_labels(name, [setting]) * 1.0
    subspace = StateSpace({name: space.labels[name]})
    if isinstance(setting, Distribution):
        marginal = setting.marginal(name) if name in setting.space.axis else setting.select_variable(None)
        setting = dict(zip(*marginal.variables.values(), marginal.to_numpy(), strict=True))
    if isinstance(setting, Mapping):
        probabilities = to_real_array(list(setting.values()), f"The intervention distribution of {name!r}")
        indices = np.array([subspace.get_label_index(name, label) for label in setting], dtype=int)
        setting = np.zeros((subspace.size, *probabilities.shape[1:]), probabilities.dtype)
        np.add.at(setting, indices, probabilities)  # several numbers can select one cell
    try:
        return parse_distribution(subspace, setting).probabilities
    except InputError as error:
        raise InputError(f"The intervention distribution of {name!r} is invalid. {error}") from None
