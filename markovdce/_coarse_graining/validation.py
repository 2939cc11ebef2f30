"""The argument checks that the functions of coarse-graining share."""

from .._chain import MarkovChain
from .._utils.errors import InputError
from .._utils.validation import validate_integer


def validate_chain(chain: object) -> MarkovChain:
    if not isinstance(chain, MarkovChain):
        raise InputError(
            f"`chain` must be a MarkovChain, got a {type(chain).__name__}. Convert equations with md.discretize, "
            "data with md.estimate_chain, and a matrix with md.MarkovChain."
        )
    return chain


def validate_count(chain: MarkovChain, count: object) -> int:
    if (validated := validate_integer(count, "count")) > validate_chain(chain).size:
        raise InputError(f"`count` must be at most the number of states, {chain.size:,}, got {count!r}.")
    return validated
