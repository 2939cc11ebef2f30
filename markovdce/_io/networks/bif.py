"""Reader of the Bayesian Interchange Format (.bif and .bif.gz)."""

import math
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np

from ..._chain.bayesian_network import MAX_ROW_SUM_ERROR, NEGLIGIBLE_ROW_SUM_ERROR, BayesianNetwork, NetworkNode
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError, format_names, make_unknown_error
from ..text import decode_text, format_excerpt, read_bytes
from .bif_syntax import Block, Statement, iter_blocks, split_names

type StateIndices = dict[str, dict[str, int]]  # the index of each state, by variable

_TYPE = re.compile(r"type\s+discrete\s*\[\s*([0-9]{1,9})\s*\]\s*\{(.*)\}", re.IGNORECASE | re.DOTALL)
_SIGNATURE = re.compile(r'\(((?:"[^"]*+"|[^"|])*+)\|(.*)\)|\((.*)\)', re.DOTALL)
_ENTRY = re.compile(r"(?:(table|default)\b|\((.*)\))([^()]*)", re.IGNORECASE | re.DOTALL)
_MAX_PARENT_COUNT = 50  # einsum has 52 subscripts
_BYTES_PER_CHARACTER = 40  # the parser's peak memory


def read_bif(path: Path, notes: list[str], *, encoding: str | None = None) -> BayesianNetwork:
    """Read a BIF file, which may be compressed with gzip."""
    return parse_bif(decode_text(read_bytes(path, _BYTES_PER_CHARACTER), notes, encoding), notes)


def parse_bif(text: str, notes: list[str]) -> BayesianNetwork:
    """Return the network that a BIF text defines. The tables keep the values in the text."""
    blocks = list(iter_blocks(text))
    states: StateIndices = {}
    for block in blocks:
        if block.keyword == "variable":
            _declare_variable(block, states)
    if not states:
        raise InputError("The file declares no variable. Export the network as BIF again.")
    nodes: dict[str, NetworkNode] = {}
    for block in blocks:
        if block.keyword == "probability":
            name, *parents = _parse_signature(block.header, states)
            if name in nodes:
                raise block.header.make_error(f"{name!r} has a second `probability` block. Remove one of the two.")
            nodes[name] = NetworkNode(list(states[name]), parents, _parse_table(block, name, parents, states))
    if missing := [name for name in states if name not in nodes]:
        raise InputError(f"There is no `probability` block for {format_names(missing)}. Add one for each variable.")
    try:
        TopologicalSorter({name: node.parents for name, node in nodes.items()}).prepare()
    except CycleError as error:
        raise InputError(f"The graph has the cycle {format_names(error.args[1])}. Remove one of its edges.") from None
    if (row_sum_error := max(abs(node.table.sum(-1) - 1).max() for node in nodes.values())) > NEGLIGIBLE_ROW_SUM_ERROR:
        notes.append(f"Rows of probabilities miss 1 by up to {row_sum_error:.2g}. Queries normalize them.")
    network_name = next((block.header.text.strip('"') for block in blocks if block.keyword == "network"), None)
    return BayesianNetwork({name: nodes[name] for name in states}, network_name)


def _declare_variable(block: Block, states: StateIndices) -> None:
    if len(names := split_names(block.header.text)) != 1 or not (name := names[0]):
        raise block.header.make_error(f"Expected one name after `variable`, got {format_excerpt(block.header.text)}.")
    if name in states:
        raise block.header.make_error(f"Variable {name!r} is declared twice. Remove or rename one declaration.")
    if len(block.statements) != 1 or not (match := _TYPE.fullmatch(block.statements[0].text)):
        raise block.header.make_error(
            f"Variable {name!r} needs exactly one statement such as `type discrete [ 2 ] {{ yes, no }};`."
        )
    count, labels = int(match[1]), split_names(match[2])
    if len(labels) < count:
        labels = split_names(match[2], at_spaces=True)
    if len(labels) != count or not count:
        raise block.statements[0].make_error(
            f"Variable {name!r} declares {count} states, but lists {len(labels)}. Correct the count or the list."
        )
    if repeated := [label for label, frequency in Counter(labels).items() if frequency > 1]:
        raise block.statements[0].make_error(f"Variable {name!r} lists the state {repeated[0]!r} twice. Rename one.")
    states[name] = {label: index for index, label in enumerate(labels)}


def _parse_signature(header: Statement, states: StateIndices) -> list[str]:
    """Return the variable and its parents, from `( child | parent, parent )` or `( child parent parent )`."""

    def find_variable(name: str) -> str | None:
        if name in states:
            return name
        matches = [declared for declared in states if declared.casefold() == name.casefold()]
        return matches[0] if len(matches) == 1 else None

    def resolve_names(text: str) -> list[str]:
        names = split_names(text)
        if not all(map(find_variable, names)) and all(map(find_variable, words := split_names(text, at_spaces=True))):
            names = words
        if unknown := [name for name in names if not find_variable(name)]:
            raise header.make_error(str(make_unknown_error("variable", unknown[0], states)))
        return [find_variable(name) or name for name in names]

    match = _SIGNATURE.fullmatch(header.text)
    names = resolve_names(match[1] or match[3] or "") if match else []
    if not match or not names or (match[1] and len(names) > 1):
        raise header.make_error(f"Expected `( variable | parent, parent )`, got {format_excerpt(header.text)}.")
    names += resolve_names(match[2] or "")
    if len(set(names)) < len(names):
        raise header.make_error(f"{format_excerpt(header.text)} names a variable twice. List each once.")
    if len(names) - 1 > _MAX_PARENT_COUNT:
        raise header.make_error(f"{names[0]!r} has {len(names) - 1} parents, and the limit is {_MAX_PARENT_COUNT}.")
    return names


def _parse_table(block: Block, name: str, parents: list[str], states: StateIndices) -> Array:
    """Return the table of `name`, with one axis for each parent and a last axis for its states."""
    shape, state_count = [len(states[parent]) for parent in parents], len(states[name])
    row_count = math.prod(shape)
    if not memory.can_allocate(byte_count := 32 * row_count * state_count):
        memory.require_bytes(byte_count, f"The table of {name!r}, with {memory.format_count(row_count)} rows,")
    table, is_defined, default = np.zeros((*shape, state_count)), np.zeros(shape, dtype=bool), None
    for statement in block.statements:
        if not (match := _ENTRY.fullmatch(statement.text)):
            raise statement.make_error(
                f"Expected `table`, `default` or `( parent states )`, then probabilities and ';', "
                f"got {format_excerpt(statement.text)}."
            )
        keyword = (match[1] or "").lower()
        rows = _parse_rows(statement, match[3], name, row_count if keyword == "table" else 1, state_count)
        index = () if keyword else _parse_row_index(statement, match[2], parents, states)
        if default is not None if keyword == "default" else is_defined[index].any():
            raise statement.make_error(f"These probabilities of {name!r} are already defined. Remove one definition.")
        if keyword == "default":
            default = rows[0]
        else:
            table[index], is_defined[index] = rows.reshape(table[index].shape), True
    if default is not None:
        table[~is_defined] = default
    elif not is_defined.all():
        indices = np.unravel_index(is_defined.argmin(), shape)
        labels = ", ".join(list(states[parent])[index] for parent, index in zip(parents, indices, strict=True))
        raise block.header.make_error(
            f"{name!r} has no probabilities for ({labels}). Add that row, or a `default` row."
        )
    return table


def _parse_row_index(statement: Statement, text: str, parents: list[str], states: StateIndices) -> tuple[int, ...]:
    if len(labels := split_names(text)) < len(parents):
        labels = split_names(text, at_spaces=True)
    if len(labels) != len(parents):
        raise statement.make_error(
            f"The row {format_excerpt(text)} must name one state for each of the {len(parents)} parents."
        )
    for parent, label in zip(parents, labels, strict=True):
        if label not in states[parent]:
            raise statement.make_error(str(make_unknown_error("state", label, states[parent], f" of {parent!r}")))
    return tuple(states[parent][label] for parent, label in zip(parents, labels, strict=True))


def _parse_rows(statement: Statement, text: str, name: str, row_count: int, state_count: int) -> Array:
    """Parse `row_count` distributions. The variable's state varies slowest, and its last parent's state fastest."""
    values = []
    for word in text.replace(",", " ").split():
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not 0 <= value <= 1 + MAX_ROW_SUM_ERROR or "_" in word:
            raise statement.make_error(f"Expected a probability of {name!r} in [0, 1], got {format_excerpt(word)}.")
        values.append(value)
    if len(values) != row_count * state_count:
        raise statement.make_error(
            f"Expected {row_count * state_count:,} probabilities of {name!r}, got {len(values):,}. Separate them with "
            "commas or spaces, write decimals with a point, and end each row with ';'."
        )
    sums = [sum(values[row::row_count]) for row in range(row_count)]
    if invalid_sums := [total for total in sums if abs(total - 1) > MAX_ROW_SUM_ERROR]:
        hint = " A `table` lists the first state's probability for all parent states, then the second state's."
        raise statement.make_error(
            f"Probabilities of {name!r} sum to {invalid_sums[0]:.6g}, expected 1.{hint * (row_count > 1)}"
        )
    return np.array(values).reshape(state_count, row_count).T
