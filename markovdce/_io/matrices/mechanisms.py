"""The representation of a mechanism in a saved chain: a table, or the gates of a logical rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._chain import MarkovChain
from ..._chain.mechanisms.logical_rule import LogicalRule
from ..._chain.mechanisms.mechanism_set import MechanismSet
from ..._chain.mechanisms.tables import Definition
from ..._utils.arrays import Array

_RULE_FIELDS = ("parent_sizes", "gates", "outputs", "weights", "noise")


def serialize_mechanisms(mechanisms: MechanismSet) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the entries of the header, and the arrays."""
    parents, rules, arrays = {}, {}, {}
    for index, (name, mechanism) in enumerate(mechanisms.definitions.items()):
        parents[name], definition = mechanism
        if isinstance(definition, LogicalRule):
            rules[name] = [getattr(definition, field) for field in _RULE_FIELDS]
        else:
            arrays[f"table{index}"] = definition
    return {"parents": parents, "rules": rules, "rates": mechanisms.rates}, arrays


def deserialize_mechanisms(header: Mapping[str, Any], archive: Mapping[str, Array], prefix: str) -> MarkovChain:
    mechanisms, rules = {}, header.get("rules", {})
    for index, (name, parents) in enumerate(header["parents"].items()):
        definition: Definition = _parse_rule(*rules[name]) if name in rules else archive[f"{prefix}table{index}"]
        mechanisms[name] = [parent if isinstance(parent, str) else tuple(parent) for parent in parents], definition
    update = "asynchronous" if header["continuous"] else "synchronous"
    return MarkovChain.from_mechanisms(header["variables"], mechanisms, update=update, rates=header.get("rates"))


def _parse_rule(
    parent_sizes: list[int], gates: list[list[int]], outputs: list[list[int]], weights: list[float], noise: float
) -> LogicalRule:
    """Raise ValueError unless every literal refers to an earlier signal, which compiled kernels do not check."""
    operands, results = np.array(gates, dtype=int).reshape(len(gates), 2), np.array(outputs, dtype=int)
    limits = 2 * (1 + sum(parent_sizes) - len(parent_sizes) + np.arange(len(gates) + 1))
    if not (
        ((operands >= 0) & (operands < limits[:-1, None])).all() and ((results >= 0) & (results < limits[-1])).all()
    ):
        raise ValueError("a gate refers to a signal that does not precede it")
    if len(weights) != len(results) or min(weights) < 0 or not abs(sum(weights) - 1) < 1e-9 or not 0 <= noise <= 1:
        raise ValueError("a rule has invalid probabilities")
    gate_tuples, output_tuples = (tuple(map(tuple, array.tolist())) for array in (operands, results))
    return LogicalRule(tuple(parent_sizes), gate_tuples, output_tuples, tuple(weights), noise)
