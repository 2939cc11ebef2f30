"""State lists (.sta): the values of a PRISM model's variables in each state."""

from pathlib import Path

import numpy as np

from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..text import format_excerpt, parse_number, read_text


def read_state_file(
    transitions_path: Path, state_count: int, notes: list[str], encoding: str | None
) -> tuple[dict[str, list[float]] | None, Array | None]:
    """Read the variables and states from the .sta file with the stem of `transitions_path`, if it exists."""
    for suffix in ".sta", ".STA", ".Sta":
        if (path := transitions_path.with_suffix(suffix)).exists():
            try:
                return _parse_states(read_text(path, notes, encoding), state_count)
            except InputError as error:
                raise InputError(f"In the state file {path.name}: {error}") from None
    return None, None


def _parse_states(text: str, state_count: int) -> tuple[dict[str, list[float]], Array]:
    names: list[str] = []
    cells: list[str] = []
    row_count = 0
    for line, content in enumerate(text.split("\n"), 1):
        content = content.strip()
        if not content or content[0] == "#":
            continue
        index, _, values = content.partition("(")
        fields = values[:-1].split(",")
        if not names:
            names = [field.strip() for field in fields]
            if index or content[-1] != ")" or "" in names or len(set(names)) < len(names):
                raise InputError(f"Line {line} is {format_excerpt(content)}. Name each variable once, as in '(x,y)'.")
        elif index.rstrip(": \t") != str(row_count) or content[-1] != ")" or len(fields) != len(names):
            raise InputError(
                f"Line {line} is {format_excerpt(content)}. Expected '{row_count}:(...)' "
                f"with a value for each of the {len(names)} variables."
            )
        else:
            cells += fields
            row_count += 1
    if row_count != state_count:
        raise InputError(
            f"{row_count:,} states are listed, but the chain has {state_count:,}. Export both files again."
        )
    columns = {name: _encode_column(name, cells[column :: len(names)]) for column, name in enumerate(names)}
    variables = {name: labels for name, (labels, _) in columns.items()}
    return variables, np.column_stack([codes for _, codes in columns.values()])


def _encode_column(name: str, cells: list[str]) -> tuple[list[float], Array]:
    """Return the sorted labels of a variable, and the label index of each cell."""
    values = {}
    for cell in dict.fromkeys(cells):
        if (value := _parse_value(cell.strip())) is None:
            problem = f"State {cells.index(cell)} gives {name!r} the value {format_excerpt(cell)}."
            raise InputError(f"{problem} Write a number, true or false.")
        values[cell] = value
    labels = sorted(set(values.values()))
    ranks = {label: rank for rank, label in enumerate(labels)}
    codes = {cell: ranks[value] for cell, value in values.items()}
    return labels, np.array([codes[cell] for cell in cells])


def _parse_value(text: str) -> float | None:
    try:
        return int(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), parse_number(text))
