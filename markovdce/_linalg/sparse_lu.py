"""Sparse LU factorization that reports a lack of memory as TooLarge."""

import re
from typing import TYPE_CHECKING, Any

from scipy import sparse

from .._utils import memory
from .._utils.errors import NotConverged, TooLarge

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU


def factorize_lu(
    matrix: sparse.sparray,
    estimated_bytes: float,
    task: str,
    hint: str = "Use a smaller model.",
    *,
    incomplete: bool = False,
    **options: Any,
) -> SuperLU:
    """Return SciPy's `splu` of `matrix`, or its `spilu` if `incomplete`, with `options`.

    The fill-in is not known in advance, so the factorization can run out of memory although `estimated_bytes` are
    available. Both cases raise TooLarge, with `task` as the subject of the message.
    """
    from scipy.sparse.linalg import spilu, splu

    memory.require_bytes(estimated_bytes, task, hint)
    try:
        return (spilu if incomplete else splu)(matrix.tocsc(), **options)
    except (MemoryError, SystemError, RuntimeError) as error:  # the type depends on which allocation fails
        if isinstance(error, RuntimeError) and not re.search("alloc|memory", str(error), re.IGNORECASE):
            raise NotConverged(f"{task} failed in the sparse LU factorization ({error}). {hint}") from None
        raise TooLarge(f"{task} needs more memory than is available for the sparse LU factors. {hint}") from None


def factorize_dominant_lu(
    matrix: sparse.sparray,
    estimated_bytes: float,
    task: str,
    hint: str = "Use a smaller model.",
    pivot_threshold: float = 0,
) -> SuperLU:
    """Factorize a diagonally dominant `matrix`. It needs no pivoting, so a symmetric ordering limits the fill-in.

    For a nearly dominant matrix, a diagonal entry below `pivot_threshold` times its column's maximum is no pivot.
    """
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": pivot_threshold, "options": {"SymmetricMode": True}}
    return factorize_lu(matrix, estimated_bytes, task, hint, incomplete=False, **options)
