"""Joint and marginal distributions of a Bayesian network, under interventions and evidence."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._chain import pgmpy_adapter
from ..._chain.bayesian_network import BayesianNetwork
from ..._chain.distribution import Distribution
from ..._chain.interventions.settings import parse_intervention
from ..._core.dependencies import find_ancestors
from ..._core.state_space import Name, Names, StateSpace, Values, resolve_names
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from .elimination_order import ENTRIES_PER_VARIABLE, EliminationOrder, build_graph, find_elimination_order
from .junction_tree import MEMORY_HINT, Factor, JunctionTree

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

type Network = BayesianNetwork | DiscreteBayesianNetwork

_MIN_UNSCALED_PROBABILITY = 1e-100  # of the evidence; below it, the messages are computed again with rescaling
_MAX_EQUAL_SCOPES = 8  # more factors on the same variables are multiplied as logarithms


def compute_posteriors(
    network: DiscreteBayesianNetwork,
    targets: Names | None = None,
    do: Values | None = None,
    given: Values | None = None,
) -> dict[Name, Distribution]:
    """Compute the marginal distribution of every variable of a Bayesian network, under interventions and evidence.

    The variables share one junction tree, so all of them take about three times as long as one `query`.

    Parameters
    ----------
    network : pgmpy.models.DiscreteBayesianNetwork
        The network, such as the one that `load` reads from a BIF file.
    targets : str or sequence of str, optional
        The variables to report. The default is all variables.
    do : mapping, optional
        A label or a distribution for each intervened variable.
    given : mapping, optional
        A label or a list of labels for each observed variable.

    Returns
    -------
    dict of str to Distribution
        The distribution of each target, in the order of `targets` or of the network.

    Raises
    ------
    Undefined
        If the evidence has probability 0.
    TooLarge
        If the junction tree does not fit in memory.

    Examples
    --------
    >>> import markovdce as md
    >>> network = md.MarkovChain([[0.9, 0.1], [0.1, 0.9]]).to_pgmpy(2)  # doctest: +SKIP
    >>> md.compute_posteriors(network, given={("state", 1): 0})["state", 2].to_numpy()  # doctest: +SKIP
    array([0.9, 0.1])
    """
    if not pgmpy_adapter.is_network(network):
        raise InputError(f"`network` is a {type(network).__name__}, not a Bayesian network. Use md.query on it.")
    model = _ConditionedNetwork(network, targets, *validate_assignments(do, given), is_joint=False)
    marginals: dict[int, Array] = {}
    for plan in model.plan_marginals():
        marginals |= model.build_tree(plan).compute_marginals(set(plan.targets) - marginals.keys())
    for variable, index in model.fixed_indices.items():
        marginals[variable] = (np.arange(model.sizes[variable]) == index) * 1.0
    return {
        name: Distribution(model.space.get_subspace([name]), marginals[model.space.axis[name]], model.error)
        for name in model.targets
    }


def query_network(network: Network, targets: Names, do: Values, given: Values) -> Distribution:
    """Return the joint distribution of `targets`."""
    model = _ConditionedNetwork(network, targets, do, given, is_joint=True)
    keep = [model.space.axis[name] for name in model.targets]
    probabilities = model.build_tree(model.plan_tree(keep, keep), keep).root_table.ravel()
    return Distribution(model.space.get_subspace(model.targets), probabilities / probabilities.sum(), model.error)


def validate_assignments(do: Values | None, given: Values | None) -> tuple[Values, Values]:
    """Return the arguments `do` and `given` of a query as mappings."""
    for role, assignments in (("do", do), ("given", given)):
        if not isinstance(assignments, Mapping | None):
            raise InputError(f"`{role}` must be a dict of labels, such as {{'y': 1}}, got {assignments!r:.60}.")
    return do or {}, given or {}


class _TreePlan(NamedTuple):
    """The factors and the elimination order of a junction tree that determines `targets`."""

    targets: list[int]
    factors: list[Factor]
    order: EliminationOrder

    @property
    def cost(self) -> int:
        """The time to plan and run the tree, in table entries."""
        return self.order.entry_count + 2 * ENTRIES_PER_VARIABLE * len(self.factors)


class _ConditionedNetwork:
    """The factors of the ancestors of the targets and the evidence. A variable is an axis of `space`."""

    def __init__(self, network: Network, targets: Names | None, do: Values, given: Values, *, is_joint: bool):
        known = list(network)
        self.targets = known if targets is None else resolve_names(targets, known, " in `targets`")
        intervened, observed = resolve_names([*do], known, " in `do`"), resolve_names([*given], known, " in `given`")
        nodes = pgmpy_adapter.read_nodes(network, [*self.targets, *intervened, *observed], cut=do)
        self.space = space = StateSpace({name: node.labels for name, node in nodes.items()})
        self.sizes, self.error, self._given, axis = space.shape, 1e-15 * len(nodes), given, space.axis
        # A variable with one possible value is sliced out of every table, which disconnects its neighbors.
        retained, fixed = self.targets if is_joint else (), dict[int, int]()
        weights = {name: parse_intervention(space, name, value) for name, value in do.items()}
        for name, value in given.items():
            if isinstance(value, str | int) and name not in do and name not in retained:
                fixed[axis[name]] = space.get_label_index(name, value)
            else:
                weights[name] = weights.get(name, 1.0) * space.match_labels(name, value)
        for name, weight in weights.items():
            if np.count_nonzero(weight) == 1 and name not in retained:
                fixed[axis[name]] = int(weight.argmax())
        self.fixed_indices = fixed
        self._observed = [axis[name] for name in observed]
        self._parents: dict[int, list[int]] = {}
        self._factors: list[Factor] = []  # one for each variable
        for variable, (name, (_, parent_names, table)) in enumerate(nodes.items()):
            self._parents[variable] = parents = [] if name in do else [axis[parent] for parent in parent_names]
            if name in weights:
                table = weights[name] if name in do else table * weights[name]
            if not fixed.keys().isdisjoint(scope := [*parents, variable]):
                table = table[(*[fixed.get(member, slice(None)) for member in scope], ...)]
                scope = [member for member in scope if member not in fixed]
            self._factors.append((scope, table))

    def plan_tree(self, targets: list[int], keep: Collection[int] = (), max_search_count: int = 16) -> _TreePlan:
        """Plan the tree of `targets`, without the nodes that are irrelevant to them."""
        is_complete = len(targets) == len(self.targets)
        relevant = self._parents if is_complete else sorted(find_ancestors(self._parents, [*targets, *self._observed]))
        factors = {variable: self._factors[variable] for variable in relevant}
        graph = build_graph([scope for scope, _ in factors.values()])
        connected = find_ancestors(graph, targets)
        # The other factors only decide whether the evidence is possible, which one positive state proves.
        others = [variable for variable, (scope, _) in factors.items() if not scope or scope[0] not in connected]
        if others and self._is_greedy_state_possible(others):
            graph = {variable: clique for variable, clique in graph.items() if variable in connected}
            for variable in others:
                del factors[variable]
        order = find_elimination_order(graph, self.sizes, keep, max_search_count)
        return _TreePlan(targets, list(factors.values()), order)

    def _is_greedy_state_possible(self, variables: list[int]) -> bool:
        """Give each of `variables` its most probable value after its parents. Return whether no factor is then 0."""
        values, pending = dict[int, Any](), variables.copy()
        while pending:
            if (variable := pending.pop()) in values:
                continue
            scope, table = self._factors[variable]
            if missing := [member for member in scope if member not in values and member != variable]:
                pending += [variable, *missing]
                continue
            row = table[tuple([values[member] for member in scope if member != variable])]
            values[variable] = index = row.argmax() if row.ndim else ()
            if not row[index]:
                return False
        return True

    def plan_marginals(self) -> list[_TreePlan]:
        """Plan one tree for all targets, or several if the ancestors of different targets would form large cliques."""
        targets = sorted({self.space.axis[name] for name in self.targets} - self.fixed_indices.keys())
        plan = self.plan_tree(targets, max_search_count=1)
        if plan.cost > 4 * (plan.cost - plan.order.entry_count):
            inherited = find_ancestors(
                self._parents, [*self._observed, *(p for x in targets for p in self._parents[x])]
            )
            leaves = [variable for variable in targets if variable not in inherited]
            shared_cost = self.plan_tree(self._list_ancestors([], targets), max_search_count=1).cost
            plans = self._divide_plan(plan, leaves, shared_cost)
            return [
                self.plan_tree(item.targets) if item.order.entry_count > item.cost * 0.9 else item for item in plans
            ]
        return [plan]

    def _list_ancestors(self, leaves: list[int], targets: list[int]) -> list[int]:
        """Return those of `targets` that are ancestors of `leaves` or of the evidence."""
        return sorted(find_ancestors(self._parents, [*leaves, *self._observed]).intersection(targets))

    def _divide_plan(self, plan: _TreePlan, leaves: list[int], shared_cost: int) -> list[_TreePlan]:
        """Halve `leaves` while that lowers the cost. Each tree repeats the evidence, which costs `shared_cost`."""
        if len(leaves) < 2 or plan.cost <= 4 * max(shared_cost, plan.cost - plan.order.entry_count):
            return [plan]
        parts = []
        for half in (leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]):
            part = self.plan_tree(self._list_ancestors(half, plan.targets), max_search_count=1)
            parts += self._divide_plan(part, half, shared_cost)
        return parts if sum(part.cost for part in parts) < plan.cost else [plan]

    def build_tree(self, plan: _TreePlan, keep: Sequence[int] = ()) -> JunctionTree:
        """Pass the messages to the root. Raise Undefined if the evidence has probability 0."""
        # A message is its clique without one variable, so this underestimates the memory for any usual label count.
        if not memory.can_allocate(byte_count := plan.order.entry_count // 100):
            task = f"A junction tree of {memory.format_count(plan.order.entry_count)} joint values"
            memory.require_bytes(byte_count, task, MEMORY_HINT)
        tree = JunctionTree(plan.factors, self.sizes, plan.order.variables, keep)
        if tree.root_table.max() > _MIN_UNSCALED_PROBABILITY:
            return tree
        tree = JunctionTree(_merge_equal_scopes(plan.factors), self.sizes, plan.order.variables, keep, rescale=True)
        if not tree.root_table.any():
            from ..._chain.interventions.timed_query import make_zero_evidence_error

            raise make_zero_evidence_error(self._given)
        return tree


def _merge_equal_scopes(factors: list[Factor]) -> list[Factor]:
    """Multiply many factors on the same variables as logarithms, because their partial products could underflow."""
    tables_by_scope: dict[tuple[int, ...], list[Array]] = {}
    for scope, table in factors:
        tables_by_scope.setdefault(tuple(scope), []).append(table)
    for tables in tables_by_scope.values():
        if len(tables) > _MAX_EQUAL_SCOPES:
            with np.errstate(divide="ignore"):
                logarithms = np.log(tables).sum(axis=0)
            tables[:] = [np.exp(logarithms - max(logarithms.max(), -1e300))]
    return [(scope, table) for scope, tables in tables_by_scope.items() for table in tables]
