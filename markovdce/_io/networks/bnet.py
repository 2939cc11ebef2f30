"""Boolean networks in the .bnet format of BoolNet: `name, rule` or `name, rule, probability` on each line."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._chain import MarkovChain
from ..._chain.mechanisms.circuit import FALSE, TRUE, CircuitBuilder
from ..._chain.mechanisms.logical_rule import extract_rule
from ..._chain.mechanisms.noise import Noise
from ..._utils.errors import InputError
from ..text import format_excerpt, read_text
from .logical import build_logical_chain

_NAME = re.compile(r"\w[\w.]*")
_TOKEN = re.compile(rf"{_NAME.pattern}(?:\s*\()?|\S")
_HEADER = re.compile(r"targets?\s*,\s*(factors?|functions?)(\s*,\s*probabilit(y|ies))?", re.IGNORECASE)
_PROBABILITY = re.compile(r",\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)$")
_CONSTANTS = {"0": FALSE, "1": TRUE, "false": FALSE, "true": TRUE}
_COUNTING_FUNCTIONS = ("sumgt", "sumlt", "sumis")  # the last argument is an integer
_FUNCTIONS = ("all", "any", "maj", *_COUNTING_FUNCTIONS)
_PROBABILITY_TOLERANCE = 1e-2  # probabilities such as 0.33 are rounded


@dataclass
class _Node:
    """The functions of one node, with the line and the probability of each."""

    builder: CircuitBuilder = field(default_factory=CircuitBuilder)
    lines: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    probabilities: list[float | None] = field(default_factory=list)


@dataclass(slots=True)
class _Group:
    """An open parenthesis. Its current argument is `disjunction | conjunction`."""

    function: str = ""
    negation: int = 0
    disjunction: int = FALSE
    conjunction: int = TRUE
    arguments: tuple[int, ...] = ()


def read_bnet(
    path: Path,
    notes: list[str],
    *,
    noise: Noise = 0.0,
    update: str = "synchronous",
    rates: Mapping[str, float] | None = None,
    encoding: str | None = None,
) -> MarkovChain:
    """Read a Boolean network as a chain with one logical rule for each node."""
    mentioned: dict[str, None] = {}
    nodes = _parse_nodes(read_text(path, notes, encoding), mentioned)
    sizes = dict.fromkeys([*nodes, *mentioned], 2)
    rules = {
        name: extract_rule(node.builder, [[output] for output in node.outputs], sizes, _get_weights(name, node, notes))
        for name, node in nodes.items()
    }
    return build_logical_chain(sizes, rules, notes, noise, update, rates)


def _parse_nodes(text: str, mentioned: dict[str, None]) -> dict[str, _Node]:
    """Return the nodes that have rules, and add the names that occur in the rules to `mentioned`."""
    nodes: dict[str, _Node] = {}
    for line, content in enumerate(text.split("\n"), 1):
        content = content.partition("#")[0].strip()
        if not content or (not nodes and _HEADER.fullmatch(content)):
            continue
        name, _, formula = content.partition(",")
        name = name.strip()
        if not _NAME.fullmatch(name) or name.lower() in _CONSTANTS or not formula:
            raise InputError(
                f"Line {line}, {format_excerpt(content)}, is not a rule. Write a name of letters, digits and "
                "underscores, a comma and a formula, as in 'a, b & !c'. Start a comment with #."
            )
        node, probability = nodes.setdefault(name, _Node()), _PROBABILITY.search(formula)
        formula = formula[: probability.start()] if probability else formula
        node.outputs.append(_parse_formula(formula, node.builder, mentioned, f"Line {line}: the rule for {name!r}"))
        node.probabilities.append(float(probability[1]) if probability else None)
        node.lines.append(line)
    if not nodes:
        raise InputError("The file has no rules. Write one on each line, as in 'a, b & !c'.")
    return nodes


def _get_weights(name: str, node: _Node, notes: list[str]) -> list[float]:
    if len(node.lines) > 1 and None in node.probabilities:
        raise InputError(
            f"Lines {node.lines[0]} and {node.lines[1]} both give a rule for {name!r}. Keep one, or end each rule "
            "of that node with its probability, as in 'a, b & !c, 0.5'."
        )
    weights = [1.0 if probability is None else probability for probability in node.probabilities]
    if abs((total := math.fsum(weights)) - 1) > _PROBABILITY_TOLERANCE + 1e-12:
        raise InputError(
            f"Line {node.lines[0]}: the probabilities of the rules for {name!r} sum to {total:g}. Make them sum to 1."
        )
    if abs(total - 1) > 1e-12:
        notes.append(f"The probabilities of the rules for {name!r} sum to {total:g}, and were divided by that sum.")
    return [weight / total for weight in weights]


def _parse_formula(formula: str, builder: CircuitBuilder, mentioned: dict[str, None], location: str) -> int:
    """Add `formula` to `builder` and return its literal. An explicit stack allows any depth of parentheses."""
    stack, group = list[_Group](), _Group()
    negation, after_operand = 0, False
    tokens = _TOKEN.findall(formula)
    for index, token in enumerate(tokens):
        if after_operand and token in ("&", "|", ",") and (token != "," or group.function):
            if token != "&":
                group.disjunction, group.conjunction = builder.add_or(group.disjunction, group.conjunction), TRUE
            if token == ",":
                group.arguments, group.disjunction = (*group.arguments, group.disjunction), FALSE
            after_operand = False
        elif after_operand and token == ")":
            if not stack:
                raise InputError(f"{location} has an unmatched ')'. Balance the parentheses.")
            literal = builder.add_or(group.disjunction, group.conjunction)
            if group.function:
                literal = _apply_function(builder, group, literal, tokens[index - 2 : index], location)
            literal, group = literal ^ group.negation, stack.pop()
            group.conjunction = builder.add_and(group.conjunction, literal)
        elif not after_operand and token == "!":
            negation ^= 1
        elif not after_operand and token[-1] == "(":
            if (function := token[:-1].strip().lower()) and function not in _FUNCTIONS:
                raise InputError(
                    f"{location} calls {format_excerpt(token[:-1].strip())}. The functions are {', '.join(_FUNCTIONS)}."
                )
            stack.append(group)
            group, negation = _Group(function, negation), 0
        elif not after_operand and _NAME.fullmatch(token):
            if group.function in _COUNTING_FUNCTIONS and token.isdecimal() and tokens[index + 1 : index + 2] == [")"]:
                literal = TRUE  # `_apply_function` reads the count from the tokens
            elif (literal := _CONSTANTS.get(token.lower(), -1)) < 0:
                literal, mentioned[token] = builder.add_threshold(token, 1, 2), None
            group.conjunction, negation, after_operand = builder.add_and(group.conjunction, literal ^ negation), 0, True
        else:
            expected = "&, | or )" if after_operand else "a name, 0, 1, ! or ("
            hint = {
                ",": "A second comma must be followed by a probability only.",
                "[": "Time delays are not supported: add a node that copies the delayed one.",
            }.get(token, "The operators are ! (not), & (and) and | (or).")
            raise InputError(f"{location} has {format_excerpt(token)} where {expected} is expected. {hint}")
    if not after_operand:
        raise InputError(f"{location} ends with an operator or '('. Complete it on the same line.")
    if stack:
        raise InputError(f"{location} has an unmatched '('. Add the missing ')'.")
    return builder.add_or(group.disjunction, group.conjunction)


def _apply_function(builder: CircuitBuilder, group: _Group, last: int, last_tokens: list[str], location: str) -> int:
    """Return the literal of a call. `last` is its last argument, and `last_tokens` are the two tokens before ')'."""
    if group.function not in _COUNTING_FUNCTIONS:
        arguments = [*group.arguments, last]
        if group.function == "maj":
            return builder.add_count_threshold(arguments, len(arguments) // 2 + 1)
        return builder.add_all(arguments) if group.function == "all" else builder.add_any(arguments)
    if last_tokens[0] != "," or not last_tokens[1].isdecimal() or len(last_tokens[1]) > 9:
        raise InputError(f"{location} must end {group.function} with a count, as in {group.function}(a, b, c, 1).")
    count = int(last_tokens[1])
    at_least, above = (builder.add_count_threshold(group.arguments, minimum) for minimum in (count, count + 1))
    return {"sumgt": above, "sumlt": at_least ^ 1, "sumis": builder.add_and(at_least, above ^ 1)}[group.function]
