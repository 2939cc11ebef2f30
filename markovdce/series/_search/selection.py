"""Stepwise selection of the terms that forecast one outcome, and the test of each source."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from .._estimators.least_squares import compute_log_p_value, orthonormalize, project_out
from .._significance.empirical_likelihood import compute_likelihood_ratio
from .terms import DETAILED, LINEAR, QUADRATIC, SMOOTH, Design, Factor, Term

_LOG_LEVEL = math.log(0.05)  # for a term to be selected, after the correction for the search
# The weights of Bonferroni's bound: the fraction of a source's significance level that each kind of term gets.
_SIZE_WEIGHTS, _PRODUCT_WEIGHT = {LINEAR: 0.6, QUADRATIC: 0.1, SMOOTH: 0.2}, 0.1
_MAX_TERM_COUNT, _MAX_NONADDITIVE_TERM_COUNT, _MAX_ROUND_COUNT = 60, 20, 2
_MAX_ANCHOR_COUNT, _SCREENED_PRODUCT_COUNT = 6, 4
_ADEQUACY_LOG_LEVEL = math.log(1e-3)
_OMISSION_LOG_LEVEL, _MAX_OMITTED_LAG = math.log(0.15), 10
_MAX_REFINED_P_VALUE = 0.2  # a larger p-value of the F test is not checked by empirical likelihood
_RIDGE = 1e-8
_MIN_VARIANCE = 1e-18  # of a standardized variable; anything smaller is rounding error


class SourceTest(NamedTuple):
    """The p-value of one source, corrected for the search, and the delay of its strongest term."""

    p_value: float
    lag: int


class SparseRegression:
    """A regression of `outcome` on few terms, which are selected among the past of `variables` and of `target`.

    The `target` and the `forced` variables always enter at lag 1.
    """

    def __init__(self, design: Design, outcome: Array, target: int, variables: Sequence[int], forced: Sequence[int]):
        self._design, self._target, self._variables = design, target, sorted({target, *variables, *forced})
        values = design.functions.values
        self._functions = values if len(self._variables) == len(values) else values[self._variables]
        self._outcome, self._floor = design.projector.remove_from(outcome), _MIN_VARIANCE * len(outcome)
        self._forced = [Term((Factor(variable, 1),)) for variable in (target, *forced)]
        harmonic = 1 / np.arange(1, design.max_lag + 1)
        self._lag_costs = -np.log((1 / design.max_lag + harmonic / harmonic.sum()) / 2)  # favours short delays
        self._regressors: dict[Term, Array] = {}
        self._reset_terms(self._forced)

    @property
    def is_exact(self) -> bool:
        return self._rss <= 2 * self._floor

    def select_terms(self, allow_products: bool) -> None:
        """Add the most significant term while there is one, then remove the terms that others made redundant."""
        for _ in range(_MAX_ROUND_COUNT):
            while self._can_grow():
                score, term = self._find_best_single_term()
                if allow_products and (score > _LOG_LEVEL or self._get_products()):
                    ranked = sorted(map(self._score_addition, self._propose_extensions()))
                    better = (pair for pair in ranked if pair[0] < min(score, _LOG_LEVEL) and self._is_robust(pair[1]))
                    score, term = next(better, (score, term))
                if score > _LOG_LEVEL:
                    break
                self._add_terms(term)
            if not self._prune_terms():
                break

    def test_sources(self, sources: Sequence[int]) -> list[SourceTest]:
        """Test each of `sources`, given the selected terms of all other variables."""
        scores, results = self._score_single_terms(), []
        for source in sources:
            if terms := [term for term in self.terms if term.involves(source)]:
                results.append(self._test_selected_terms(source, terms))
                continue
            source_scores = scores[:, self._variables.index(source)]
            size_index, lag_index = np.unravel_index(source_scores.argmin(), source_scores.shape)
            term = Term((Factor(source, int(lag_index) + 1),), list(_SIZE_WEIGHTS)[size_index])
            if (p_value := math.exp(min(source_scores.min(), 0))) < _MAX_REFINED_P_VALUE:
                p_value = max(p_value, self._recheck_terms(source, [term], self._basis))
            results.append(SourceTest(p_value, term.factors[0].lag))
        return results

    def is_adequate(self) -> bool:
        """Return whether the terms describe the interactions: false if products of higher order improve the fit."""
        if self.is_exact or not (products := self._get_products()):
            return True
        interaction = np.vstack([self._get_regressor(term) for term in products])
        interaction = np.linalg.lstsq(interaction.T, self._outcome)[0] @ interaction
        factors = list(dict.fromkeys(factor for term in products for factor in term.factors))
        values = self._design.functions.get_values(factors, self._design.rows)
        regressors = self._design.projector.remove_from(np.vstack([values, interaction]) * interaction)
        added = orthonormalize(regressors, self._basis, self._floor**0.5)
        return self._compute_robust_p_value(added, self.residual, 0.0) > math.exp(_ADEQUACY_LOG_LEVEL)

    def _can_grow(self) -> bool:
        # A smooth nonlinear system has a product of every order, so the selection would not end.
        max_count = _MAX_NONADDITIVE_TERM_COUNT if len(self._get_products()) > 2 else _MAX_TERM_COUNT
        return len(self.terms) < max_count and not self.is_exact and 3 * len(self._basis) < self._design.dof

    def _reset_terms(self, terms: Sequence[Term]) -> None:
        self.terms: list[Term] = []
        self.residual, self._basis = self._outcome, np.empty((0, len(self._outcome)))
        self._gram_blocks = self._design.gram_blocks[:, :, self._variables]
        diagonal = np.einsum("iivl->ivl", self._gram_blocks)
        self._min_pivots = np.maximum(1e-10 * diagonal, self._floor)
        self._products = self._correlate_with_basis(self._outcome[None])[0]
        self._add_terms(*terms)

    def _add_terms(self, *terms: Term) -> None:
        added = orthonormalize(np.vstack([self._get_regressor(term) for term in terms]), self._basis, self._floor**0.5)
        replaced = {term.factors for term in terms}
        self.terms = [*(term for term in self.terms if term.factors not in replaced), *terms]
        self._basis, weights = np.vstack([self._basis, added]), added @ self.residual
        self.residual = self.residual - weights @ added
        self._rss, self._dof = self.residual @ self.residual + self._floor, self._design.dof - len(self._basis)
        self._scores: Array | None = None
        if len(added):
            products = self._correlate_with_basis(added)
            self._gram_blocks = self._gram_blocks - np.einsum("kivl,kjvl->ijvl", products, products)
            self._products = self._products - np.einsum("k,kivl->ivl", weights, products)

    def _get_regressor(self, term: Term) -> Array:
        if term not in self._regressors:
            self._regressors = {
                selected_term: self._regressors[selected_term]
                for selected_term in self.terms
                if selected_term in self._regressors
            }
            self._regressors[term] = self._design.evaluate(term)
        return self._regressors[term]

    def _correlate_with_basis(self, vectors: Array) -> Array:
        """Return the inner products with all basis functions, as (vector, function, variable, lag − 1)."""
        products = self._design.correlate(vectors, self._functions.reshape(-1, self._functions.shape[2]))
        return products.reshape(len(vectors), len(self._variables), SMOOTH, -1).swapaxes(1, 2)

    def _get_products(self) -> list[Term]:
        return [term for term in self.terms if len(term.factors) > 1]

    def _get_cost(self, term: Term) -> float:
        """Return the logarithm of the Bonferroni factor of `term` among the terms of one source."""
        cost = sum(self._lag_costs[factor.lag - 1] for factor in term.factors)
        return cost - math.log(_PRODUCT_WEIGHT if len(term.factors) > 1 else _SIZE_WEIGHTS[min(term.size, SMOOTH)])

    def _get_selection_cost(self, term: Term) -> float:
        """Return the logarithm of the Bonferroni factor of `term` among all terms.

        The target's own linear terms have none, because omitting one creates false links.
        """
        if term == Term((Factor(self._target, term.factors[0].lag),)):
            return 0.0
        is_other = any(factor.variable != self._target for factor in term.factors)
        return self._get_cost(term) + is_other * math.log(max(len(self._variables) - 1, 1))

    def _score_single_terms(self) -> Array:
        """Return log p plus `_get_cost` of each term with one factor, as (size, variable, lag − 1)."""
        if self._scores is None:
            blocks, products = self._gram_blocks.copy(), self._products.copy()
            gains, ranks = np.empty(products.shape), np.empty(products.shape)
            for index in range(SMOOTH):  # a Cholesky factorization of all blocks that skips dependent columns
                ranks[index] = blocks[index, index] > self._min_pivots[index]
                inverse = ranks[index] / np.maximum(blocks[index, index], self._floor)
                gains[index], multipliers = products[index] ** 2 * inverse, blocks[index + 1 :, index] * inverse
                products[index + 1 :] -= multipliers * products[index]
                blocks[index + 1 :, index + 1 :] -= multipliers[:, None] * blocks[index, index + 1 :]
            last = np.array(list(_SIZE_WEIGHTS)) - 1
            explained = gains.cumsum(axis=0)[last] / self._rss * (not self.is_exact)
            self._scores = compute_log_p_value(explained, ranks.cumsum(axis=0)[last], self._dof)
            self._scores += self._lag_costs - np.log(list(_SIZE_WEIGHTS.values()))[:, None, None]
        return self._scores

    def _find_best_single_term(self) -> tuple[float, Term]:
        scores, target_index = self._score_single_terms().copy(), self._variables.index(self._target)
        scores[:, np.arange(len(self._variables)) != target_index] += math.log(max(len(self._variables) - 1, 1))
        scores[0, target_index] -= self._lag_costs - math.log(_SIZE_WEIGHTS[LINEAR])
        size_index, index, lag_index = np.unravel_index(scores.argmin(), scores.shape)
        term = Term((Factor(self._variables[index], int(lag_index) + 1),), list(_SIZE_WEIGHTS)[size_index])
        return (float(scores.min()), term) if scores.min() > _LOG_LEVEL else self._score_addition(term)

    def _score_addition(self, term: Term) -> tuple[float, Term]:
        added = orthonormalize(self._get_regressor(term), self._basis, self._floor**0.5)
        log_p_value = compute_log_p_value(((added @ self.residual) ** 2).sum() / self._rss, len(added), self._dof)
        return float(log_p_value) + self._get_selection_cost(term), term

    def _is_robust(self, term: Term) -> bool:
        """Return whether `term` also passes without the F test, which the heavy tails of a product invalidate."""
        added = orthonormalize(self._get_regressor(term), self._basis, self._floor**0.5)
        return self._compute_robust_p_value(added, self.residual, self._get_selection_cost(term)) <= math.exp(
            _LOG_LEVEL
        )

    def _propose_extensions(self) -> list[Term]:
        """Return the promising terms that extend selected ones: more basis functions, or a second factor."""
        proposals = [term._replace(size=DETAILED) for term in self.terms if term.size == SMOOTH]
        factors = list(dict.fromkeys(factor for term in self.terms for factor in term.factors))
        anchors = sorted(factors, key=lambda factor: factor.lag)[:_MAX_ANCHOR_COUNT]
        design, linear = self._design, self._functions[:, 0]
        values = design.functions.get_values(anchors, design.rows)
        # These scores ignore the selected terms, so the best few are recomputed exactly.
        scores = design.correlate(values * self.residual, linear) ** 2
        scores /= design.correlate(values**2, linear**2) + self._floor
        best = np.unravel_index(np.argsort(-scores, axis=None)[:_SCREENED_PRODUCT_COUNT], scores.shape)
        pairs = [(anchors[a], Factor(self._variables[v], int(lag) + 1)) for a, v, lag in zip(*best, strict=True)]
        pairs += combinations(anchors[: _MAX_ANCHOR_COUNT if self._get_products() else 3], 2)
        proposals += [Term(tuple(sorted(pair))) for pair in pairs if pair[0] != pair[1]]
        return [term for term in dict.fromkeys(proposals) if term not in self.terms]

    def _get_coordinates(self) -> dict[Term, Array]:
        return {term: self._get_regressor(term) @ self._basis.T for term in self.terms}

    def _compute_removal_log_p(self, coordinates: dict[Term, Array], groups: Sequence[Sequence[Term]]) -> Array:
        """Return the log p-value of each group of terms, given all other terms in `coordinates`."""
        design, ridge = np.vstack(list(coordinates.values())), _RIDGE * len(self._outcome) ** 0.5
        size, fitted = len(design), self._basis @ self._outcome
        # The ridge gives a linearly dependent direction a huge variance, by which it is recognized.
        factor = np.linalg.qr(
            np.vstack([np.column_stack([design.T, fitted]), ridge * np.eye(size, size + 1)]), mode="r"
        )
        inverse = np.linalg.inv(factor[:size, :size])
        coefficients = inverse @ factor[:size, size]
        rss = self._rss + ((fitted - coefficients @ design) ** 2).sum()
        owners = np.repeat(np.arange(len(coordinates)), [len(values) for values in coordinates.values()])
        gains, ranks = np.zeros(len(groups)), np.zeros(len(groups))
        for index, group in enumerate(groups):
            mask = np.array([term in group for term in coordinates])[owners]
            directions, deviations, _ = np.linalg.svd(inverse[mask], full_matrices=False)
            is_independent = deviations * ridge < 0.01
            gains[index] = ((coefficients[mask] @ directions / deviations)[is_independent] ** 2).sum()
            ranks[index] = is_independent.sum()
        return compute_log_p_value(gains / (gains + rss), ranks, self._design.dof - min(size, len(fitted)) + ranks)

    def _prune_terms(self) -> bool:
        """Remove the least significant term while it is not significant. Return whether any was removed."""
        coordinates = self._get_coordinates()
        while removable := [term for term in coordinates if term not in self._forced]:
            scores = self._compute_removal_log_p(coordinates, [[term] for term in removable])
            scores += list(map(self._get_selection_cost, removable))
            if max(scores) <= _LOG_LEVEL:
                break
            del coordinates[removable[int(np.argmax(scores))]]
        if is_changed := len(coordinates) < len(self.terms):
            factors = {term.factors for term in coordinates}
            self._reset_terms([*coordinates, *(term for term in self._forced if term.factors not in factors)])
        return is_changed

    def _test_selected_terms(self, source: int, terms: Sequence[Term]) -> SourceTest:
        coordinates = self._get_coordinates()
        others = {term: values for term, values in coordinates.items() if term not in terms}
        strongest = terms[0]
        if len(terms) > 1:
            strongest = min(terms, key=lambda t: self._compute_removal_log_p(others | {t: coordinates[t]}, [[t]])[0])
        cost = sum(map(self._get_cost, terms))
        reduced = orthonormalize(np.vstack(list(others.values())), min_norm=self._floor**0.5)
        p_value = math.exp(min(self._compute_removal_log_p(coordinates, [terms])[0] + cost, 0))
        p_value = max(p_value, self._recheck_terms(source, terms, reduced @ self._basis))
        return SourceTest(p_value, next(factor.lag for factor in strongest.factors if factor.variable == source))

    def _recheck_terms(self, source: int, terms: Sequence[Term], basis: Array) -> float:
        """Test the `terms` of `source`, given `basis`, with fewer assumptions than the F test makes."""
        if {source, self._target} <= self._design.persistent_variables:
            lags = {factor.lag for term in terms for factor in term.factors if factor.variable == source}
            unused = [lag for lag in range(1, self._design.max_lag + 1) if lag not in lags]
            if unused:  # the most distant lag takes the least power
                factor = Factor(source, max(unused, key=lambda lag: min(abs(lag - other) for other in lags)))
                extra = self._design.evaluate(Term((factor,), max(term.size for term in terms)))
                basis = np.vstack([basis, orthonormalize(extra, basis, self._floor**0.5)])
        regressors, cost = np.vstack([self._get_regressor(term) for term in terms]), sum(map(self._get_cost, terms))

        def compute_p_value(conditions: Array) -> float:
            added = orthonormalize(regressors, conditions, self._floor**0.5)
            return self._compute_robust_p_value(added, project_out(self._outcome, conditions), cost)

        p_value = compute_p_value(basis)
        if p_value > math.exp(_LOG_LEVEL) or not (omitted := self._find_omitted_regressors(source)):
            return p_value
        return max(
            p_value, compute_p_value(np.vstack([basis, orthonormalize(np.vstack(omitted), basis, self._floor**0.5)]))
        )

    def _find_omitted_regressors(self, source: int) -> list[Array]:
        """Return the groups of regressors of the selected variables other than `source` that improve the fit jointly.

        The selection omits terms that are weak individually. Any variable that is correlated with their sum would
        appear to be a parent. The groups are the recent lags, and the cubic polynomial of the most recent factors.
        """
        design, groups = self._design, []
        factors = dict.fromkeys(factor for term in self.terms for factor in term.factors if factor.variable != source)
        variables, lags = sorted({factor.variable for factor in factors}), range(min(design.max_lag, _MAX_OMITTED_LAG))
        recent = sorted(factors, key=lambda factor: factor.lag)
        target_factors = [factor for factor in recent if factor.variable == self._target][:2]
        others = [factor for factor in recent if factor.variable != self._target][:3]
        values = design.functions.get_values(target_factors + others, design.rows)
        powers = [c for degree in (2, 3) for c in combinations_with_replacement(values, degree)]
        lagged = design.functions.get_values([Factor(v, lag + 1) for v in variables for lag in lags], design.rows)
        for group in lagged, np.array([reduce(np.multiply, power) for power in powers]):
            if self.is_exact or len(group) > self._dof / 4:
                continue
            centred = design.projector.remove_from(group)
            loadings = centred @ self._basis.T
            variances, axes = np.linalg.eigh((gram := centred @ centred.T) - loadings @ loadings.T)
            is_independent = variances > 1e-10 * gram.diagonal().max() + self._floor
            gain = ((centred @ self.residual @ axes)[is_independent] ** 2 / variances[is_independent]).sum()
            if compute_log_p_value(gain / self._rss, is_independent.sum(), self._dof) < _OMISSION_LOG_LEVEL:
                groups.append(centred)
        return groups

    def _compute_robust_p_value(self, added: Array, residual: Array, cost: float) -> float:
        """Test by empirical likelihood that `residual` is orthogonal to the orthonormal regressors `added`."""
        from scipy.special import chdtrc

        if not len(added):
            return 1.0
        statistic = compute_likelihood_ratio(added * residual) * self._design.dof / len(residual)
        return math.exp(min(math.log(max(chdtrc(len(added), statistic), 1e-300)) + cost, 0))
