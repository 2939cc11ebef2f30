"""The joint distribution of variables at given times, under interventions and evidence at given times."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.state_space import Name, StateSpace
from ..._utils.arrays import Array, Block, sum_rows
from ..._utils.errors import Undefined
from ..._utils.progress import track_progress
from ..distribution import Distribution
from ..mechanisms.tables import UpdateRule, has_instantaneous_parents
from ..operators.factored import FactoredOperator
from ..protocols import Chain
from .settings import parse_intervention
from .transition_replacement import build_identity_transitions, combine_independent, repeat_row

type TimedVariable = tuple[str, Any]  # a variable at a time
_KRYLOV_MIN_EVIDENCE = 1e-6  # conditioning on less probable evidence loses half of the digits of a Krylov step


def compute_timed_query(
    chain: Chain,
    initial: Distribution,
    targets: Sequence[TimedVariable],
    do: Mapping[TimedVariable, Any],
    given: Mapping[TimedVariable, Any],
    stationary: bool,
    intervene: Callable[[Block, StateSpace, Name, Array], Block] | None = None,
) -> Distribution:
    """Return the distribution of `targets`, given `initial` at time 0 or, if `stationary`, before the first event.

    `intervene` replaces the default intervention, which redraws one variable and leaves the others unchanged.
    """
    space, intervene = chain.space, intervene or _intervene_on_block
    recorded = sorted(targets, key=lambda node: node[1])
    outcomes = StateSpace({node: space.labels[node[0]] for node in recorded})
    outcomes.require_memory(16, "The joint distribution of the targets")
    events: dict[float, list[dict[str, Any]]] = {}
    for kind, settings in enumerate((do, given, dict.fromkeys(recorded))):
        for (name, time), value in settings.items():
            events.setdefault(time, [{}, {}, {}])[kind][name] = value
    is_instantaneous = chain.rules is not None and has_instantaneous_parents(chain.rules)
    block: Block = initial.probabilities[:, None]  # a column for each value of the targets so far
    current_time = start_time = min(events) - is_instantaneous if stationary else 0
    has_absolute_error, evidence = False, 1.0  # the probability of the evidence since the first Krylov step
    for time in track_progress(sorted(events), "Query", len(events)):
        intervened, observed, recorded_names = events[time]
        has_absolute_error = has_absolute_error or chain.operator.uses_krylov_approximation(block, time - current_time)
        if intervened and is_instantaneous and time > current_time:  # it affects other variables in the same step
            block = chain.operator.propagate_block(block, time - current_time - 1, forward=True)
            block = _build_intervened_step(chain, intervened).push_forward(block)
        else:
            block = chain.operator.propagate_block(block, time - current_time, forward=True)
            for name, value in intervened.items():
                block = intervene(block, space, name, parse_intervention(space, name, value))
        if observed:
            block = block * space.match_states(observed)[:, None]
            if not (likelihood := block.sum()):
                raise make_zero_evidence_error({node: value for node, value in given.items() if node[1] <= time})
            block, evidence = block / likelihood, evidence * likelihood if has_absolute_error else 1.0
            if evidence < _KRYLOV_MIN_EVIDENCE:
                return compute_timed_query(chain.disable_krylov(), initial, targets, do, given, stationary, intervene)
        for name in recorded_names:
            block = _split_columns(block, space, name)
        current_time = time
    error = initial.error + chain.estimate_propagation_error(current_time - start_time) / evidence
    joint = np.asarray(block.sum(axis=0))
    return Distribution(outcomes, joint / joint.sum(), error, has_absolute_error).marginal(targets)


def make_zero_evidence_error(evidence: Mapping[Any, Any]) -> Undefined:
    """Return the error for `evidence` of probability 0."""
    latest = dict(list(evidence.items())[-8:])
    return Undefined(f"The evidence {latest} has probability 0, so conditioning is undefined. Check `given`.")


def _build_intervened_step(chain: Chain, settings: Mapping[str, Any]) -> FactoredOperator:
    """Return one step under the intervention `settings`. Unlike `do`, it keeps all lagged axes of the state."""
    assert chain.rules is not None
    rules = list(chain.rules)
    for name, value in settings.items():
        rules[chain.space.axis[name]] = UpdateRule((), parse_intervention(chain.space, name, value))
    return FactoredOperator(rules)


def _intervene_on_block(block: Block, space: StateSpace, name: Name, marginal: Array) -> Block:
    support = np.flatnonzero(sum_rows(block))
    unchanged = build_identity_transitions(space, [name], support)
    transitions = combine_independent(space, [name], repeat_row(marginal, len(support)), unchanged)
    return transitions.T @ (sparse.csr_array(block) if sparse.issparse(block) else block)[support]


def _split_columns(block: Block, space: StateSpace, name: Name) -> Block:
    """Split each column by the value of `name`."""
    entries, count = sparse.coo_array(block), len(space.labels[name])
    columns = entries.col * np.int64(count) + space.get_column(name, entries.row)
    return sparse.csr_array((entries.data, (entries.row, columns)), shape=(space.size, block.shape[1] * count))
