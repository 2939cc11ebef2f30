"""Boolean and multi-valued logical models in SBML level 3 with the package "qual"."""

import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..._chain import MarkovChain
from ..._chain.mechanisms.circuit import FALSE, CircuitBuilder
from ..._chain.mechanisms.logical_rule import LogicalRule, extract_rule
from ..._chain.mechanisms.noise import Noise
from ..._utils.errors import InputError, format_names, make_unknown_error
from ..text import format_excerpt, read_text
from .logical import build_logical_chain
from .qual_math import convert_condition, get_local_name

_MAX_LEVEL = 100
_SPECIES_TAG = re.compile(rb"<([\w.-]+:)?qualitativeSpecies\s")


def is_qualitative(path: Path) -> bool:
    """Return whether an SBML file has qualitative species. Dropping null bytes also makes UTF-16 searchable."""
    return _SPECIES_TAG.search(path.read_bytes().replace(b"\0", b"")) is not None


def read_sbml_qual(
    path: Path,
    notes: list[str],
    *,
    noise: Noise = 0.0,
    update: str = "synchronous",
    rates: Mapping[str, float] | None = None,
    encoding: str | None = None,
) -> MarkovChain:
    """Read an SBML-qual model as a chain with one logical rule for each species."""
    root = _parse_document(read_text(path, notes, encoding))
    species: dict[str, dict[str, str]] = {}
    for attributes in map(_get_attributes, root.iterfind(".//{*}qualitativeSpecies")):
        if not (name := attributes.get("id")) or name in species:
            raise InputError(f"A qualitative species has a missing or repeated id, {name!r}. Give each its own id.")
        species[name] = attributes
    if not species:
        raise InputError("The model has no qualitative species. Export it again.")
    transitions = _find_transitions(root, species)
    sizes = {name: 1 + _get_max_level(name, species[name], transitions.get(name), notes) for name in species}
    rules = {name: _convert_transition(name, transition, sizes) for name, transition in transitions.items()}
    if started := [name for name in species if "initialLevel" in species[name]]:
        notes.append(f"The initial levels of {format_names(started)} are not part of the chain. Pass them as `start`.")
    return build_logical_chain(sizes, rules, notes, noise, update, rates)


def _parse_document(text: str) -> Element:
    if "<!ENTITY" in text:
        raise InputError("The file declares XML entities, which SBML does not use. Remove its DOCTYPE.")
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"The file is not valid XML: {error}. Correct it, or export the model again.") from None


def _get_attributes(element: Element) -> dict[str, str]:
    return {get_local_name(name): value.strip() for name, value in element.attrib.items()}


def _parse_level(text: str, description: str, max_level: int = _MAX_LEVEL) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) <= max_level):
        raise InputError(f"{description} is {format_excerpt(text)}. It must be an integer from 0 to {max_level}.")
    return int(text)


def _find_transitions(root: Element, species: Mapping[str, Mapping[str, str]]) -> dict[str, Element]:
    """Return the transition of each species that has terms and is not constant."""
    transitions: dict[str, Element] = {}
    for transition in root.iterfind(".//{*}listOfTransitions/{*}transition"):
        outputs = list(map(_get_attributes, transition.iterfind("{*}listOfOutputs/{*}output")))
        for entry in (*outputs, *map(_get_attributes, transition.iterfind("{*}listOfInputs/{*}input"))):
            if (name := entry.get("qualitativeSpecies", "")) not in species:
                raise make_unknown_error("species", name, species, " in a transition")
            if (effect := entry.get("transitionEffect")) in ("production", "consumption"):
                raise InputError(
                    f"A transition has the effect {effect!r} on {name!r}, as in a Petri net. Only logical models, "
                    "with the effect 'assignmentLevel', are supported. Write a Petri net as a reaction network."
                )
        for name in (output["qualitativeSpecies"] for output in outputs if _list_terms(transition)):
            if name in transitions or species[name].get("constant") in ("true", "1"):
                reason = "has two transitions" if name in transitions else "is constant, but has a transition"
                raise InputError(f"The species {name!r} {reason}. Remove one of the two.")
            transitions[name] = transition
    return transitions


def _list_terms(transition: Element) -> list[Element]:
    """Return the function terms, followed by the default term."""
    return [term for tag in ("functionTerm", "defaultTerm") for term in transition.iterfind(f"*/{{*}}{tag}")]


def _get_max_level(name: str, attributes: Mapping[str, str], transition: Element | None, notes: list[str]) -> int:
    if "maxLevel" in attributes:
        return max(_parse_level(attributes["maxLevel"], f"The maxLevel of {name!r}"), 1)
    texts = [
        _get_attributes(term).get("resultLevel", "") for term in ([] if transition is None else _list_terms(transition))
    ]
    level = max(
        _parse_level(text, f"A level of {name!r}") for text in ("1", attributes.get("initialLevel", "0"), *texts)
    )
    if not any("no maxLevel" in note for note in notes):
        notes.append(f"A species with no maxLevel, such as {name!r}, has the highest level that it is given, or 1.")
    return level


def _convert_transition(name: str, transition: Element, sizes: Mapping[str, int]) -> tuple[list[str], LogicalRule]:
    """Return the rule that moves `name` one level toward the result of the first term that applies."""
    builder, size, location = CircuitBuilder(), sizes[name], f"the transition of {name!r}"
    constants = {
        entry["id"]: _parse_level(entry["thresholdLevel"], f"A thresholdLevel in {location}")
        for entry in map(_get_attributes, transition.iterfind("{*}listOfInputs/{*}input"))
        if "id" in entry and "thresholdLevel" in entry
    }
    terms = _list_terms(transition)
    if [get_local_name(term.tag) for term in terms].count("defaultTerm") != 1:
        raise InputError(f"The function terms of {location} need exactly one defaultTerm. Export the model again.")
    goals = [FALSE] * (size - 1)  # the conditions `result >= level`
    for term in reversed(terms):
        result = _parse_level(_get_attributes(term).get("resultLevel", ""), f"A resultLevel in {location}", size - 1)
        if term is terms[-1]:
            condition = 1
        elif (math := term.find("{*}math")) is not None:
            condition = convert_condition(math, builder, sizes, constants, location)
        else:
            raise InputError(f"A function term of {location} has no <math>. Add its condition.")
        goals = [
            builder.add_or(condition, goal) if result >= level else builder.add_and(condition ^ 1, goal)
            for level, goal in enumerate(goals, 1)
        ]
    outputs = [
        builder.add_or(
            builder.add_threshold(name, level + 1, size),
            builder.add_and(builder.add_threshold(name, level - 1, size), goal),
        )
        for level, goal in enumerate(goals, 1)
    ]
    return extract_rule(builder, [outputs], sizes)
