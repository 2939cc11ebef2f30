"""Models in TOML: a `kind`, and the arguments of its constructor as keys."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..._chain import MarkovChain
from ..._models.system import System
from ..._utils.errors import InputError, format_names, make_unknown_error
from ..text import format_excerpt, read_text

type TomlTable = dict[str, Any]

_KINDS = ("chain", "linear_sde", "var", "sde", "ode", "map", "reactions", "scm")


def read_toml(path: Path, notes: list[str], *, encoding: str | None = None) -> System:
    """Read a chain or an equation model from a TOML file."""
    import tomllib

    text = read_text(path, notes, encoding)
    try:
        model = tomllib.loads(text)
    except ValueError as error:
        lines, position = text.split("\n"), re.search(r"at line (\d+), column \d+\)$", str(error))
        excerpt = f": {format_excerpt(lines[int(position[1]) - 1])}" if position else ""
        raise InputError(f"{error}{excerpt}. Correct the TOML syntax.") from None
    except RecursionError:
        raise InputError("Arrays or tables are nested beyond the recursion limit. Flatten them.") from None
    if "kind" not in model:
        raise InputError('The key "kind" is missing. Start the file with a line such as kind = "chain".')
    kind = model.pop("kind")
    if not isinstance(kind, str) or kind.lower() not in _KINDS:
        raise make_unknown_error("kind", kind, _KINDS)
    if kind.lower() == "chain":
        return _build_chain(model)
    from .equations import build_equation_model

    return build_equation_model(kind.lower(), model)


def _validate_keys(table: TomlTable, valid_keys: Collection[str], location: str = "") -> None:
    for key in table:
        if key not in valid_keys:
            raise make_unknown_error("key", key, valid_keys, location)


def _build_chain(model: TomlTable) -> MarkovChain:
    forms = ["matrix", "generator", "mechanisms"]
    _validate_keys(model, [*forms, "variables", "states", "update"])
    variables = model.get("variables", {})
    if not isinstance(variables, dict):
        raise InputError('The key "variables" must be a table, as in variables = {x = 2, y = ["low", "high"]}.')
    _validate_key_placement(variables, [*forms, "states", "update"])
    given = [form for form in forms if form in model]
    if len(given) != 1:
        raise InputError(f"A chain needs exactly one of the keys {format_names(forms)}, got {len(given)}.")
    form = given[0]
    if (incompatible := "states" if form == "mechanisms" else "update") in model:
        raise InputError(f"The key {incompatible!r} is incompatible with {form!r}. Remove it.")
    if form != "mechanisms":
        constructor = MarkovChain if form == "matrix" else MarkovChain.from_generator
        return constructor(model[form], model.get("variables"), states=model.get("states"))
    if not variables or not isinstance(model[form], dict):
        raise InputError("Mechanisms need the tables [variables] and [mechanisms], with a key for each variable.")
    mechanisms = {name: _parse_mechanism(name, entry) for name, entry in model[form].items()}
    return MarkovChain.from_mechanisms(variables, mechanisms, update=model.get("update", "synchronous"))


def _validate_key_placement(variables: TomlTable, keys: list[str]) -> None:
    """Raise InputError if one of the top-level `keys` was written below the header [variables]."""
    for key in keys:
        value = variables.get(key)
        if value == "asynchronous" or (isinstance(value, list) and value and isinstance(value[0], list)):
            raise InputError(f"The key {key!r} is inside [variables]. Move it above that line.")


def _parse_mechanism(name: str, entry: object) -> tuple[list[str | tuple[str, int]], list[Any]]:
    if isinstance(entry, dict):
        _validate_keys(entry, ["parents", "table"], f" in the mechanism of {name!r}")
        entry = [entry.get("parents"), entry.get("table")]
    match entry:
        case [list(parents), list(table)]:
            return [_parse_parent(name, parent) for parent in parents], table
    raise InputError(
        f"The mechanism of {name!r} needs a list of parents and a table, "
        'as in {parents = ["y"], table = [[0.9, 0.1], [0.2, 0.8]]}.'
    )


def _parse_parent(child: str, parent: object) -> str | tuple[str, int]:
    match parent:
        case str(name):
            return name
        case [str(name), int(step)]:
            return name, step
    raise InputError(
        f"The mechanism of {child!r} has the parent {parent!r}. "
        'Write a name, or a nested list of a name and a step, as in parents = ["x", ["y", -2]].'
    )
