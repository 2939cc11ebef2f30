"""Maps in discrete time, with arbitrary noise distributions."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Self

import numpy as np

from ..._symbolic.expressions import TIME, Expression, make_symbol
from ..._symbolic.parsing import Equation
from ..._utils.arguments import FrozenDistribution, Ranges, is_distribution
from ..._utils.arrays import Array
from ..simulation.normal_draws import create_sampler
from ..simulation.path_sampler import PathSampler
from .dynamics import Dynamics


class Map(Dynamics):
    r"""A map in discrete time. All variables are updated simultaneously.

    .. math:: x_{t+1} = f(x_t, \xi_t, t)

    Parameters
    ----------
    update : mapping of str to str, float or callable
        The right-hand side :math:`f` for each variable. A callable must be vectorized, and its parameters are
        named after the variables, model parameters and noise terms that it uses, and ``t``.
    noise : mapping of str to distribution, optional
        The scipy.stats distribution of each noise term, sampled independently at every step. Equations that
        name the same term receive the same sample.
    parameters : mapping of str to float, optional
        Values of the named constants in the equations.
    bounds : mapping of str to (float, float), optional
        Reflecting boundaries (low, high). Use None or inf for an unbounded side.
    start : mapping of str to float or distribution, optional
        Values at step 0, as numbers or scipy.stats distributions.
    periodic : mapping of str to (float, float), optional
        The range (low, high) of each periodic variable.

    Raises
    ------
    InputError
        If an equation cannot be parsed or uses an unknown name, or another argument is invalid.

    Examples
    --------
    >>> from scipy import stats
    >>> Map({"x": "a*x + xi"}, noise={"xi": stats.norm()}, parameters={"a": 0.5})
    Map(x' = a*x + xi, noise={xi: norm()}, parameters={a: 0.5})
    """

    continuous = False
    rhs_name = "update"

    def __init__(
        self,
        update: Mapping[str, Equation],
        noise: Mapping[str, FrozenDistribution] | None = None,
        parameters: Mapping[str, float] | None = None,
        bounds: Ranges | None = None,
        start: Mapping[str, float | FrozenDistribution] | None = None,
        periodic: Ranges | None = None,
    ) -> None:
        self._initialize_dynamics(update, parameters, start, bounds, periodic, noise)

    @property
    def noise(self) -> dict[str, FrozenDistribution]:
        """The distribution of each noise term. ``do({"x": distribution})`` adds the term ``"do(x)"``."""
        return self._noise_distributions

    @property
    def is_deterministic(self) -> bool:
        """Whether the map has no noise terms."""
        return not self._noise_distributions

    @property
    def _noise_distributions(self) -> dict[str, FrozenDistribution]:
        return self._noise | {f"do({x})": v for x, v in self.intervened_variables.items() if is_distribution(v)}

    def _get_rhs(self, name: str) -> Expression:
        return make_symbol(f"do({name})") if name in self.intervened_variables else self.equations[name]

    def replace_update(self, name: str, function: Callable[[Array, Array], Array], parents: Iterable[str]) -> Self:
        """Return a copy with `function(points, draws)` as the update of `name`.

        Only the rows of `parents`, and of the noise terms in the current update, are filled.

        :meta private:
        """
        return self._replace_rhs(name, function, parents, self.compiled.used_noise_terms[name])

    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None, n_jobs: int = 1
    ) -> Array:
        names, (step, terms) = self.dynamic_variables, self.compiled.build_map_step()
        sampler = PathSampler(names, step | {TIME: make_symbol(TIME) + 1}, list(self.noise), self.sample_noise, terms)
        return sampler.sample_paths(dict(zip(names, starts, strict=True)), times, rng, n_jobs)

    _simulate_repetitions = simulate_paths

    def sample_noise(self, step_count: int, path_count: int, rng: np.random.Generator) -> Array:
        """Return samples of the noise terms, with shape (steps, terms, paths).

        :meta private:
        """
        draws = np.empty((step_count, len(self.noise), path_count))
        for row, sample in zip(draws.transpose(1, 0, 2), self._noise_samplers, strict=True):
            row[:] = sample(row.shape, rng)
        return draws

    @cached_property
    def _noise_samplers(self) -> list[Callable[[tuple[int, ...], np.random.Generator], Array]]:
        return list(map(create_sampler, self.noise.values()))

    def _find_shared_noise(self) -> list[list[str]]:
        used = self.compiled.used_noise_terms
        groups = ([name for name in used if noise in used[name]] for noise in self._noise)
        return [group for group in groups if len(group) > 1]

    def _format_equation(self, name: str) -> str:
        return f"{name}' = {self.equations[name]}"
