"""The scripts that a user would write instead of each command: python peer_commands.py COMMAND FILE.

Each imports only what it needs, because the survey times whole processes. A Boolean network gets a dense matrix.
"""

import ast
import sys
from itertools import combinations, permutations

import numpy as np


def compute_information(joint):
    """Return I(future; source | condition) from the array `joint`, indexed as [condition, source, future]."""
    expected = joint.sum(2, keepdims=True) * joint.sum(1, keepdims=True)
    is_positive = joint > 0
    ratios = (joint * joint.sum((1, 2), keepdims=True))[is_positive] / expected[is_positive]
    return joint[is_positive] @ np.log(ratios) / joint.sum()


def fit_subsets(table, target, max_size=4):
    """Return the residuals of the target's derivative on each small subset of the other columns."""
    times = np.unique(table["time"])
    runs = table.iloc[:, 3:].to_numpy().reshape(-1, len(times), table.shape[1] - 3)
    slopes = np.gradient(table[target].to_numpy().reshape(-1, len(times)), times, axis=1).ravel()
    columns = runs.reshape(-1, runs.shape[2])
    subsets = (list(item) for size in range(max_size) for item in combinations(range(columns.shape[1]), size + 1))
    return [np.linalg.lstsq(columns[:, subset], slopes)[1] for subset in subsets]


def evaluate_rule(node, columns):
    if isinstance(node, ast.Name):
        return columns[node.id]
    if isinstance(node, ast.UnaryOp):
        return ~evaluate_rule(node.operand, columns)
    left, right = evaluate_rule(node.left, columns), evaluate_rule(node.right, columns)
    return left & right if isinstance(node.op, ast.BitAnd) else left | right


class Network:
    def __init__(self, path, noise=0.05):
        with open(path) as file:
            lines = [line.split("#")[0].split(",") for line in file]
        rules = {line[0].strip(): line[1] for line in lines if len(line) == 2 and line[0] != "targets"}
        self.bits = np.indices((2,) * len(rules)).reshape(len(rules), -1)
        columns = dict(zip(rules, self.bits == 1, strict=True))
        values = [
            evaluate_rule(ast.parse(rule.replace("!", "~").strip()).body[0].value, columns) for rule in rules.values()
        ]
        self.probabilities = np.where(np.array(values)[..., None] == [0, 1], 1 - noise, noise)

    def build_matrix(self, knockout=None):
        matrix = np.ones((self.bits.shape[1], 1))
        for index, rows in enumerate(self.probabilities):
            matrix = (matrix[:, :, None] * (np.array([1, 0]) if index == knockout else rows[:, None])).reshape(
                len(rows), -1
            )
        return matrix

    def solve_stationary(self, knockout=None):
        matrix = self.build_matrix(knockout)
        return np.linalg.solve(np.eye(len(matrix)) - matrix.T + 1, np.ones(len(matrix)))

    def compute_effects(self):
        stationary, table = self.solve_stationary(), np.zeros((len(self.bits),) * 2)
        for source, target in permutations(range(len(self.bits)), 2):
            cells = 2 * self.bits[target] + self.bits[source]
            joint = [np.bincount(cells, stationary * column) for column in self.probabilities[target].T]
            table[source, target] = compute_information(np.transpose(joint).reshape(2, 2, 2))
        return table


def simulate_network(path):
    cumulative, states = Network(path).build_matrix().cumsum(axis=1), [0]
    for uniform in np.random.default_rng(0).random(1000):
        states.append(cumulative[states[-1]].searchsorted(uniform))
    return states


def write_report(path):
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().imshow(Network(path).compute_effects())
    figure.savefig("report.svg")


def compute_granger_tests(path):
    import pandas as pd
    from statsmodels.tsa.api import VAR

    fit = VAR(pd.read_csv(path, comment="#").select_dtypes("number").dropna()).fit(5, ic="bic")
    return [fit.test_causality(*pair).pvalue for pair in permutations(fit.names, 2)]


def rank_parents(path):
    import pandas as pd

    return fit_subsets(pd.read_csv(path), "P")


COMMANDS = {
    "effects": lambda path: Network(path).compute_effects(),
    "describe": lambda path: ((net := Network(path)).solve_stationary(), np.linalg.eigvals(net.build_matrix())),
    "query": lambda path: (net := Network(path)).bits[1] @ net.solve_stationary(0),
    "screen": lambda path: [
        net.bits @ net.solve_stationary(i) for net in [Network(path)] for i in range(len(net.bits))
    ],
    "simulate": simulate_network,
    "sweep": lambda path: [Network(path, noise).compute_effects() for noise in np.linspace(0.02, 0.2, 3)],
    "report": write_report,
    "series": compute_granger_tests,
    "parents": rank_parents,
}

if __name__ == "__main__":
    print(COMMANDS[sys.argv[1]](sys.argv[2]))
