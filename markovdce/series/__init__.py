"""Estimators of causal effects from time series.

``data`` is a DataFrame, a dict of arrays, a NumPy array (samples × variables, or trials × samples × variables), an
xarray object, MNE's Raw or Epochs, or a list of these with one element for each trial. A column
``repetition`` separates trials, and a column ``time`` orders the rows. A window is the set of lagged values that
forms one sample. No window spans a missing value (NaN) or the end of a trial.
"""

from ._asymmetry import predictive_asymmetry
from ._linear import granger_causality, liang_kleeman_flow
from ._network import network, network_graph
from ._ranking import Ranking, rank_parents
from ._result import Estimate
from ._transfer_entropy import transfer_entropy

__all__ = [
    "Estimate",
    "Ranking",
    "granger_causality",
    "liang_kleeman_flow",
    "network",
    "network_graph",
    "predictive_asymmetry",
    "rank_parents",
    "transfer_entropy",
]
