"""Conversion of NumPy arrays, xarray objects and MNE recordings to DataFrames. xarray and MNE are never imported."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.errors import InputError, format_names

_TRIAL_DIMENSION = re.compile(r"(?i)(trial|epoch|repetition|subject|run|member|realization)s?")


def convert_container(data: object) -> object:
    """Return `data` as a DataFrame if it is one of the supported containers, and unchanged otherwise."""
    packages = {base.__module__.partition(".")[0] for base in type(data).__mro__}
    if isinstance(data, np.ndarray):
        return convert_array(data)
    if "xarray" in packages and hasattr(data, "dims"):
        return _convert_xarray(data)
    if "mne" in packages and hasattr(data, "ch_names"):
        return _convert_mne_object(data)
    return data.to_frame("x1" if data.name is None else data.name) if isinstance(data, pd.Series) else data


def convert_array(array: np.ndarray) -> pd.DataFrame:
    """Convert an array of samples, samples × variables, or trials × samples × variables."""
    if array.dtype.names and array.ndim == 1:
        return pd.DataFrame(array)
    if array.dtype.kind == "V" or not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(
            f"The array has the shape {array.shape} and the type {array.dtype}. Pass numbers, as samples × variables "
            "or trials × samples × variables."
        )
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    values = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    if values.shape[1] > max(len(values) // (len(array) if array.ndim == 3 else 1), 100):
        raise InputError(
            f"The array has the shape {array.shape}, so it would have more variables than samples. The variables are "
            "the last axis: transpose it, as array.swapaxes(-1, -2) does."
        )
    frame = pd.DataFrame(values, columns=[f"x{index + 1}" for index in range(values.shape[1])])
    return frame.assign(repetition=np.arange(len(array)).repeat(array.shape[1])) if array.ndim == 3 else frame


def _convert_xarray(data: Any) -> pd.DataFrame:
    """Convert a Dataset, or a DataArray with one dimension of variables. One more dimension may number trials."""
    data = data.squeeze(drop=True)
    trials = [name for name in data.sizes if _TRIAL_DIMENSION.fullmatch(str(name))][:1]
    if not (others := [name for name in data.sizes if name not in trials]):
        raise InputError("The xarray object has no dimension of time. Pass one with a dimension `time`.")
    time = max(others, key=lambda name: (str(name).lower() == "time", data[name].dtype.kind in "mM", data.sizes[name]))
    others.remove(time)
    if not hasattr(data, "data_vars"):
        is_labelled = bool(others) and others[0] in data.coords
        if len(others) == 1 and not is_labelled:
            data = data.assign_coords({others[0]: [f"x{index + 1}" for index in range(data.sizes[others[0]])]})
        data = data.to_dataset(dim=others.pop()) if len(others) == 1 else data.to_dataset(name=data.name or "x1")
    if others:
        raise InputError(
            f"Besides {time!r}, the xarray object has the dimensions {format_names(others)}. Select one label of each "
            "with .sel(), or rename a dimension of trials to `trial`."
        )
    frame = data.to_dataframe(dim_order=[*trials, time])[list(data.data_vars)]
    return frame.rename_axis(index=["repetition"] * len(trials) + ["time"])


def _convert_mne_object(mne_object: Any) -> pd.DataFrame:
    """Convert MNE's Raw, Epochs or Evoked, without the channels that are marked as bad."""
    channels = [name for name in mne_object.ch_names if name not in mne_object.info["bads"]]
    frame = mne_object.to_data_frame(picks=channels).rename(columns={"epoch": "repetition"})
    return frame.drop(columns="condition", errors="ignore")
