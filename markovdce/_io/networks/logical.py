"""Construction of a chain from the logical rules of a .bnet or SBML-qual file."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from ..._chain import MarkovChain
from ..._chain.mechanisms.circuit import CircuitBuilder
from ..._chain.mechanisms.logical_rule import LogicalRule, extract_rule
from ..._chain.mechanisms.noise import Noise, apply_noise
from ..._utils.errors import format_names

type Rules = Mapping[str, tuple[Sequence[str], LogicalRule]]

_MAX_LISTED_INPUTS = 12


def build_logical_chain(
    sizes: Mapping[str, int],
    rules: Rules,
    notes: list[str],
    noise: Noise,
    update: str,
    rates: Mapping[str, float] | None,
) -> MarkovChain:
    """Return the chain of the nodes in `sizes`. A node without a rule is an input that copies itself.

    The inputs come last, sorted by name, so that their order does not depend on the file format.
    """
    inputs = sorted(sizes.keys() - rules.keys())
    sizes = {name: sizes[name] for name in (*(name for name in sizes if name in rules), *inputs)}
    mechanisms = apply_noise({name: rules.get(name) or _build_identity(name, sizes[name]) for name in sizes}, noise)
    chain = MarkovChain.from_mechanisms(sizes, mechanisms, update=update, rates=rates)
    if inputs:
        notes.append(
            f"These nodes have no rule, and are inputs that keep their value: {_format_inputs(inputs, rules)}."
        )
    if noisy := [name for name in inputs if mechanisms[name][1].noise]:
        notes.append(
            f"`noise` also flips the inputs. To fix one, use do({{{noisy[0]!r}: 1}}) or --do {noisy[0]}=1. "
            "In Python, md.load also takes the noise as a dict by node."
        )
    return chain


def _build_identity(name: str, size: int) -> tuple[list[str], LogicalRule]:
    builder = CircuitBuilder()
    return extract_rule(builder, [[builder.add_threshold(name, level, size) for level in range(1, size)]], {name: size})


def _format_inputs(inputs: list[str], rules: Rules) -> str:
    """List `inputs`, followed by the near matches among the nodes with rules, which may indicate a misspelling."""
    by_text = {name.casefold(): name for name in rules}
    matches = [
        f"{name!r} resembles {by_text[match]!r}"
        for name in inputs[:_MAX_LISTED_INPUTS]
        for match in get_close_matches(name.casefold(), by_text, 1, 0.8)
    ]
    return format_names(inputs, _MAX_LISTED_INPUTS) + (f" ({'; '.join(matches)})" if matches else "")
