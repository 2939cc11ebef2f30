"""Conversion of deeptime's Markov state models. deeptime is never imported."""

from collections.abc import Callable

from .._utils.errors import InputError


def convert_deeptime_model[C](cls: Callable[..., C], msm: object) -> C:
    """Construct a chain from a Markov state model of deeptime.

    One step of the chain is the model's lag time. The matrix is taken as exact: to include the sampling error of the
    data, use `estimate_chain`.

    Parameters
    ----------
    msm : deeptime.markov.msm.MarkovStateModel
        The model. Of a Bayesian posterior, the maximum likelihood model is used.

    Returns
    -------
    MarkovChain
        A chain of one variable, "state". Its labels are the symbols of the data that the model retains.

    Raises
    ------
    InputError
        If `msm` has no transition matrix.
    """
    model = getattr(msm, "prior", msm)
    if (matrix := getattr(model, "transition_matrix", None)) is None:
        raise InputError(
            f"`msm` must be a deeptime MarkovStateModel, got a {type(msm).__name__}. Call fetch_model() on an "
            "estimator, or pass a matrix to md.MarkovChain."
        )
    symbols = getattr(getattr(model, "count_model", None), "state_symbols", None)
    return cls(matrix, None if symbols is None else {"state": symbols})
