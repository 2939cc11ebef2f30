"""Direct implementations of the definitions, which construct and propagate every ensemble separately.

A rate is the difference quotient at the time 1e-25, in 80-digit arithmetic.
"""

from collections import defaultdict
from itertools import product

import mpmath
import numpy as np
from scipy.linalg import expm, null_space

from support.systems import list_states

mpmath.mp.dps = 80
TIME_STEP = mpmath.mpf(10) ** -25


def compute_log(p):
    return mpmath.log(p) if isinstance(p, mpmath.mpf) else np.log(p)


def compute_entropy(distribution):
    return -sum(p * compute_log(p) for p in distribution.values() if p > 0)


def compute_stationary(system):
    distribution = null_space((system.matrix - (0 if system.continuous else np.eye(len(system.matrix)))).T)[:, 0]
    return distribution / distribution.sum()


class DefinitionOracle:
    """Reference values of the quantifiers. The method of each has the name of its public function."""

    def __init__(self, system, source, target, horizon, initial=None):
        self.system, self.source, self.target, self.horizon = system, source, target, horizon
        self.states = list_states(system.sizes)
        self.rest = [name for name in system.sizes if name not in source]
        self.rho = compute_stationary(system) if initial is None else np.ravel(initial)
        self.times = horizon if isinstance(horizon, tuple) else (horizon,)
        if horizon == "rate":
            to_high_precision = np.vectorize(mpmath.mpf)
            self.rho = to_high_precision(self.rho)
            transitions = to_high_precision(system.matrix - np.diag(np.diag(system.matrix))) * TIME_STEP
            self.rho, self.steps = self.rho / self.rho.sum(), [transitions + np.diag(1 - transitions.sum(axis=1))]
        else:
            power = (lambda m, t: expm(m * t)) if system.continuous else np.linalg.matrix_power
            self.steps = [power(system.matrix, time_step) for time_step in np.diff(self.times, prepend=0)]

    def convert_result(self, value):
        return float(value / TIME_STEP if self.horizon == "rate" else value)

    def project_states(self, names):
        return [tuple(state[name] for name in names) for state in self.states]

    def match_states(self, names, values):
        return np.array([key == values for key in self.project_states(names)])

    def compute_marginal(self, distribution, names):
        result = defaultdict(int)
        for key, probability in zip(self.project_states(names), distribution, strict=True):
            result[key] += probability
        return result

    def predict_target(self, distribution):
        """Return the target's distribution at the horizon. Each key concatenates the values at all its times."""
        paths = {(): distribution / distribution.sum()}
        for step in self.steps:
            propagated = {path: probability @ step for path, probability in paths.items()}
            paths = {
                path + x: probability * self.match_states(self.target, x)
                for (path, probability), x in product(propagated.items(), set(self.project_states(self.target)))
            }
        return {path: probability.sum() for path, probability in paths.items()}

    def intervene_on_source(self, distribution, y):
        others = self.compute_marginal(distribution, self.rest)
        return np.array([others[key] for key in self.project_states(self.rest)]) * self.match_states(self.source, y)

    def transfer_entropy(self, given=(), rho=None):
        rho, conditioning = self.rho if rho is None else rho, [*self.target, *given]

        def compute_conditional_entropy(names):
            weights = self.compute_marginal(rho, names).items()
            return sum(
                w * compute_entropy(self.predict_target(rho * self.match_states(names, key)))
                for key, w in weights
                if w > 0
            )

        return self.convert_result(
            compute_conditional_entropy(conditioning) - compute_conditional_entropy(conditioning + self.source)
        )

    def causation_entropy(self, rho=None):
        return self.transfer_entropy([name for name in self.rest if name not in self.target], rho)

    def ay_polani_flow(self):
        weights = self.compute_marginal(self.rho, self.source).items()
        return self.causation_entropy(sum(w * self.intervene_on_source(self.rho, y) for y, w in weights))

    def list_value_pairs(self):
        joint = self.compute_marginal(self.rho, self.target + self.source).items()
        return [(key[: len(self.target)], key[len(self.target) :], w) for key, w in joint if w > 0]

    def liang_kleeman_flow(self):
        free, total = self.predict_target(self.rho), 0
        for x, y, weight in self.list_value_pairs():
            path = x * len(self.times)
            total += weight * (
                compute_log(self.predict_target(self.intervene_on_source(self.rho, y))[path]) - compute_log(free[path])
            )
        return self.convert_result(total)

    def frozen_source_flow(self):
        weights = self.compute_marginal(self.rho, self.source).items()
        frozen = sum(
            w * compute_entropy(self.predict_target(self.intervene_on_source(self.rho, y))) for y, w in weights
        )
        return self.convert_result(compute_entropy(self.predict_target(self.rho)) - frozen)

    def windowed_flow(self, initial_window, distinction_window):
        def is_in_window(values, x, window):
            return np.abs(np.subtract(values, x * (len(values) // len(x)))).max() <= window

        def compute_window_entropy(distribution, x):
            inside = {path: p for path, p in distribution.items() if is_in_window(path, x, distinction_window)}
            return compute_entropy(inside) / sum(inside.values())

        total = 0
        for x, y, weight in self.list_value_pairs():
            initial = self.rho * [is_in_window(key, x, initial_window) for key in self.project_states(self.target)]
            free, fixed = self.predict_target(initial), self.predict_target(self.intervene_on_source(initial, y))
            total += weight * (compute_window_entropy(free, x) - compute_window_entropy(fixed, x))
        return self.convert_result(total)

    def average_causal_effect(self, values):
        first, second = (
            sum(np.array(path) * p for path, p in self.predict_target(self.intervene_on_source(self.rho, y)).items())
            for y in values
        )
        return [self.convert_result(difference) for difference in second - first]

    def transfer_entropy_with_history(self, history, given=()):
        """Compute the transfer entropy by enumerating every path of `history` states."""
        conditioning, predictions = (
            [*self.target, *given],
            [self.predict_target(unit) for unit in np.eye(len(self.states))],
        )

        def compute_conditional_entropy(names):
            keys, joint, past = self.project_states(names), defaultdict(int), defaultdict(int)
            for path in product(range(len(self.states)), repeat=history):
                weight = self.rho[path[0]] * self.system.matrix[path[:-1], path[1:]].prod()
                observed = tuple(keys[state] for state in path)
                past[observed] += weight
                for outcome, p in predictions[path[-1]].items():
                    joint[observed, outcome] += weight * p
            return compute_entropy(joint) - compute_entropy(past)

        return compute_conditional_entropy(conditioning) - compute_conditional_entropy(conditioning + self.source)
