"""The report's table of which direct links have a natural causal effect."""

from ..._causal.graph import causal_graph
from ..._causal.identifiability import Verdict, has_natural_effect
from ..formatting.tables import DisplayTable
from ..kinds import LoadedModel, get_variable_names, is_static
from ..options.effects import EffectSelection
from .page import Footnote, PageBlock

_MAX_LINK_COUNT = 200


def build_identifiability_blocks(model: LoadedModel, selection: EffectSelection) -> list[PageBlock]:
    """Return the blocks that state, for each selected direct link, whether it has a natural effect."""
    sources, targets = (set(names or get_variable_names(model)) for names in (selection.sources, selection.targets))
    links = [(cause, effect) for cause, effect in causal_graph(model).edges if cause in sources and effect in targets]
    if not links:
        return ["There are no direct links."]
    shown_links, static = links[:_MAX_LINK_COUNT], is_static(model)
    process_results = [has_natural_effect(model, source=cause, target=effect) for cause, effect in shown_links]
    columns = {
        "source": [cause for cause, _ in shown_links],
        "target": [effect for _, effect in shown_links],
        "natural\neffect" if static else "between\nprocesses": [
            "yes" if result else "no" for result in process_results
        ],
    }
    text = (
        "A natural effect exists where conditioning on the source equals intervening on it "
        f"(Chicharro and Ledberg 2012). It exists for {sum(map(bool, process_results)):,} of the "
        f"{len(shown_links):,} direct link{'s' * (len(shown_links) > 1)} below."
    )
    if not is_static(model) and not model.continuous:
        step_results = (
            has_natural_effect(model, source=(cause, 0), target=(effect, 1)) for cause, effect in shown_links
        )
        columns["over one step"] = list(map(_format_identifiability, step_results))
        text += " Where there is none between the processes, one step can still have a conditional one."
    columns["reason" if static else "reason, between processes"] = [result.reason for result in process_results]
    footnote = f"{len(links) - len(shown_links):,} more links are not checked. Select links with --source or --target."
    return [text, DisplayTable(columns, len(columns)), *[Footnote(footnote)] * (len(links) > len(shown_links))]


def _format_identifiability(result: Verdict) -> str:
    if result or result.hold is None:
        return "yes" if result else "no"
    return "given " + ", ".join(f"{name}[{time}]" if time else str(name) for name, time in result.hold)
