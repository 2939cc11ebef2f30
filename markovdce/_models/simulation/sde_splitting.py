"""One SDE step and its step size controller, as expressions.

The step is Strang splitting, of weak order 2: a half step of each Wiener process in turn (the explicit weak order 2
scheme of Kloeden and Platen), a full step of the drift (classical Runge-Kutta), and the half steps in reverse order.
The step size depends only on past steps, because dependence on the current noise would bias the Itô integral.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import batched

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, ZERO, Expression, apply_operation, make_symbol, substitute_symbols
from ..._symbolic.forcing import Forcing, Schedule
from ..._utils.arguments import Ranges
from ..._utils.arrays import Array
from .normal_draws import draw_normal
from .path_sampler import STOP, PathSampler

type Expressions = dict[str, Expression]

STEP_SIZE = "<step size>"  # the symbol
# Limits on the relative change in one step. The first biases the variance of a linear SDE by under 0.2%.
_MAX_RELAXATION = 0.045
_MAX_DRIFT_CHANGE = 0.4  # change of a drift caused by the noise of other variables
_MAX_AMPLITUDE_CHANGE = 0.15  # change of a noise amplitude
# A relative change is unbounded where a quantity crosses 0. The last two limits and the boundary limit therefore
# require at most this many steps until the next stop. The steps just before a stop still satisfy them.
_MAX_STEPS_TO_STOP = 2000
_STEP_GROWTH = 0.02  # slow growth, so that a step does not skip a rapidly varying segment after a smooth one
_INITIAL_STEP_GROWTH = 0.25  # growth from the initial step size until a limit is first reached
_AVERAGING_WINDOW = 16  # steps
_RESTART_FRACTIONS = (0, *4.0 ** np.arange(-7, 0))  # of the longest step
_PILOT_FRACTION = 0.01  # of the simulated time
_TINY = 1e-300


_abs, _min, _max, _where = (partial(apply_operation, kind) for kind in ("abs", "min", "max", "where"))


class StrangSplitting:
    """Builds the step. `channels` are independent Wiener processes, each with its amplitudes by variable."""

    def __init__(
        self,
        drift: Expressions,
        channels: Sequence[Expressions],
        confine_expression: Callable[[str, Expression], Expression],
        bounds: Ranges,
        typical_values: Mapping[str, float],
    ) -> None:
        self.drift, self.channels, self.confine_expression, self.bounds = drift, channels, confine_expression, bounds
        self.amplitude = {
            name: apply_operation("sqrt", sum((channel[name] ** 2 for channel in channels if name in channel), ZERO))
            for name in drift
        }
        self.degenerate_points = {name: self._find_degenerate_points(name, typical_values) for name in drift}
        self.labeled_terms: list[tuple[str, Expression]] = []
        self.draws: list[str] = []
        self.controller_state: Expressions = {}

    def build_step(self, t: Expression, h: Expression) -> tuple[Expressions, list[Expressions]]:
        """Return the state after a step of size `h` from the time `t`, and the drift at each Runge-Kutta stage."""
        # Evaluate strictly inside the step, in case a forcing is discontinuous at one of its ends.
        early, middle, late = t + 1e-6 * h, t + 0.5 * h, t + (1 - 1e-6) * h
        state = {name: make_symbol(name) for name in self.drift}
        for channel in self.channels:
            state = self._apply_noise_step(state, channel, early, 0.5 * h)
        stages = [self._evaluate_formulas(self.drift, state, early, "drift")]
        for time, fraction in ((middle, 0.5), (middle, 0.5), (late, 1.0)):
            trial = {name: value + fraction * h * stages[-1][name] for name, value in state.items()}
            stages.append(self._evaluate_formulas(self.drift, trial, time, "drift"))
        a, b, c, d = stages
        state = {x: value + h * (1 / 6) * (a[x] + 2 * (b[x] + c[x]) + d[x]) for x, value in state.items()}
        for channel in reversed(self.channels):
            state = self._apply_noise_step(state, channel, late, 0.5 * h)
        state = {name: self._confine_value(name, value) for name, value in state.items()}
        return state, stages

    def create_path_sampler(self, max_step: float, end: float) -> PathSampler:
        """Create the sampler. Its state is the variables, time, the next step size, and running means."""
        t, stop, planned_step = make_symbol(TIME), make_symbol(STOP), make_symbol(STEP_SIZE)
        step_count = apply_operation("ceil", (stop - t) / planned_step)
        h = (stop - t) / step_count
        state, stages = self.build_step(t, h)
        limited = make_symbol("<limited>")
        proposed_step = planned_step + _where(limited, _STEP_GROWTH, _INITIAL_STEP_GROWTH) * h
        mean_h, rates = self._track_mean("h", h), [ZERO + _TINY]
        for name in self.drift:
            rates += self._build_step_rates(name, [stage[name] for stage in stages], h, mean_h)
        while len(rates) > 1:  # in pairs, because the next step waits for the longest chain of operations
            rates = [reduce(_max, pair) for pair in batched(rates, 2, strict=False)]
        step_size = _min(_min(proposed_step, max_step), 1 / rates[0])
        is_limited = apply_operation("lt", _min(step_size, 1e-3 * end), proposed_step)
        self.controller_state[limited.value] = apply_operation("or", limited, is_limited)
        time_state = {TIME: _where(apply_operation("gt", step_count, 1), t + h, stop), STEP_SIZE: step_size}
        step = {**state, **time_state, **self.controller_state}
        return PathSampler(list(self.drift), step, self.draws, self.sample_noise, self.labeled_terms)

    def sample_noise(self, step_count: int, path_count: int, rng: np.random.Generator) -> Array:
        return draw_normal((step_count, len(self.draws), path_count), rng)

    def _evaluate_formulas(
        self, formulas: Expressions, state: Expressions, time: Expression, description: str
    ) -> Expressions:
        names = set().union(*(formula.names for formula in formulas.values())) - {TIME}
        point = {name: self._confine_value(name, state[name]) for name in names}
        values = dict(zip(formulas, substitute_symbols(list(formulas.values()), {**point, TIME: time}), strict=True))
        self.labeled_terms += [(f"{description} of {name!r}", value) for name, value in values.items()]
        return values

    def _confine_value(self, name: str, value: Expression) -> Expression:
        if name in self.bounds and self.amplitude[name].is_constant(0):  # without noise, clamp to the boundary
            return _min(_max(value, self.bounds[name][0]), self.bounds[name][1])
        return self.confine_expression(name, value)

    def _apply_noise_step(
        self, state: Expressions, channel: Expressions, time: Expression, h: Expression
    ) -> Expressions:
        self.draws.append(f"<draw {len(self.draws)}>")
        z, sqrt_h = make_symbol(self.draws[-1]), apply_operation("sqrt", h)
        g = self._evaluate_formulas(channel, state, time, "diffusion")
        if not any(formula.names & channel.keys() for formula in channel.values()):
            return self._displace_state(state, g, sqrt_h * z)
        up, down = (
            self._evaluate_formulas(channel, self._displace_state(state, g, increment), time, "diffusion")
            for increment in (sqrt_h, -sqrt_h)
        )
        increments = {x: (up[x] + down[x] + 2 * g[x]) * z + (up[x] - down[x]) * (z * z - 1) for x in g}
        is_near, draw = self._build_two_point_draw(state, {x: amplitude * sqrt_h for x, amplitude in g.items()}, z)
        direction = {x: _where(is_near, g[x] * draw, 0.25 * increments[x]) for x in g}
        return self._displace_state(state, direction, sqrt_h)

    def _build_two_point_draw(
        self, state: Expressions, noise_scales: Expressions, z: Expression
    ) -> tuple[Expression, Expression]:
        """Return whether a degenerate point is near, and a two-point draw that either reaches it or moves away.

        The draw has mean 0 and variance 1. A normal draw truncated at that point would bias the mean.
        """
        nearest, direction = ZERO + math.inf, ZERO
        for name, amplitude in noise_scales.items():
            for point, sign in self.degenerate_points[name]:
                distance = sign * (state[name] - point) / (_abs(amplitude) + _TINY)
                is_inside = apply_operation("ge", distance, 0)
                is_closer = apply_operation("and", is_inside, apply_operation("lt", distance, nearest))
                nearest = _where(is_closer, distance, nearest)
                direction = _where(is_closer, sign * apply_operation("sign", amplitude), direction)
        is_absorbed = apply_operation("lt", 0.5 * apply_operation("erfc", z * 0.5**0.5), 1 / (1 + nearest * nearest))
        return apply_operation("lt", nearest, 2.5), direction * _where(is_absorbed, -nearest, 1 / (nearest + _TINY))

    def _displace_state(self, state: Expressions, direction: Expressions, increment: Expression) -> Expressions:
        displaced = dict(state)
        for name, component in direction.items():
            value = state[name] + component * increment
            for point, sign in self.degenerate_points[name]:
                is_inside = apply_operation("ge" if sign > 0 else "le", state[name], point)
                value = _where(is_inside, apply_operation("max" if sign > 0 else "min", value, point), value)
            displaced[name] = self.confine_expression(name, value) if name in self.bounds else value
        return displaced

    def _find_degenerate_points(self, name: str, typical_values: Mapping[str, float]) -> list[tuple[float, int]]:
        """Find where the amplitude vanishes, as sqrt(x) does at 0. Noise cannot move a path across such a point."""
        amplitude = self.amplitude[name]
        if name not in amplitude.names:
            return []
        state = {other: value or 0.5 for other, value in typical_values.items()}
        restricted = substitute_symbols([amplitude], {**state, TIME: 1.0, name: make_symbol(name)})
        evaluate_amplitude = CompiledFunction(restricted, [name])
        points = []
        for point in {0.0, 1.0, -1.0, *filter(math.isfinite, self.bounds.get(name, ()))}:
            sign = 1 if typical_values[name] > point or typical_values[name] == point <= 0 else -1
            at_point, adjacent = evaluate_amplitude(np.array([point, point + sign * 1e-9 * max(1, abs(point))]))[0]
            if at_point == 0 < adjacent:
                points.append((point, sign))
        return points

    def _track_mean(self, key: str, value: Expression) -> Expression:
        previous = make_symbol(f"<mean {key}>")
        self.controller_state[previous.value] = previous * (1 - 1 / _AVERAGING_WINDOW) + value * (1 / _AVERAGING_WINDOW)
        return self.controller_state[previous.value]

    def _track_mean_change(self, key: str, value: Expression) -> Expression:
        """Return the running mean of the absolute change of `value` per step."""
        previous = make_symbol(f"<last {key}>")
        self.controller_state[previous.value] = value
        return self._track_mean(f"change {key}", _where(make_symbol(TIME), _abs(value - previous), 0))

    def _build_step_rates(
        self, name: str, stages: list[Expression], h: Expression, mean_h: Expression
    ) -> list[Expression]:
        """Return the steps per unit time that `name` requires. They are invariant to its unit and origin."""
        x, f, t = make_symbol(name), stages[0], make_symbol(TIME)
        g = self.amplitude[name]
        noise = ZERO if g.is_constant(0) else self._track_mean(f"noise {name}", g * apply_operation("sqrt", h))
        rates, max_rate = [], _MAX_STEPS_TO_STOP / (make_symbol(STOP) - t)
        if f.kind != "number":
            speed = _max(_abs(f), _abs(stages[3]))  # the first stage is 0 at rest
            displacement = self._track_mean(f"displacement {name}", speed * h + 1e-10 * _abs(x)) + noise + _TINY
            sensitivity = self._track_mean_change(f"drift {name}", f) / displacement
            curvature = self._track_mean(f"curvature {name}", _abs(f - 2 * stages[1] + stages[3]) * h) / displacement
            rates += [
                sensitivity * (noise / displacement * (1 / _MAX_RELAXATION)),
                _min(sensitivity * (1 / _MAX_DRIFT_CHANGE), max_rate),
                apply_operation("sqrt", curvature) * (2**0.5 / _MAX_RELAXATION / mean_h),
            ]
        if g.kind != "number":
            # Where the amplitude vanishes its relative change is unbounded, so reuse the previous rate.
            mean_amplitude, last_rate = make_symbol(f"<mean amplitude {name}>"), make_symbol(f"<rate {name}>")
            self.controller_state[mean_amplitude.value] = mean_amplitude + (g - mean_amplitude) * h / (t + h)
            change, level = self._track_mean_change(f"noise {name}", g), self._track_mean(f"level {name}", g) + _TINY
            scales = level, level + 0.25 * mean_amplitude
            local_rate, floored_rate = ((change / (_MAX_AMPLITUDE_CHANGE * scale)) ** 2 / mean_h for scale in scales)
            self.controller_state[last_rate.value] = _max(floored_rate, _min(last_rate, 3 * local_rate))
            rates.append(_min(self.controller_state[last_rate.value], max_rate))
        if name in self.bounds and not g.is_constant(0):
            # Reflection is of order 1 only, in the drift of a step relative to its noise.
            low, high = self.bounds[name]
            distance = _min(x - low, high - x)
            rate = f * f / (0.004 * g * g + 0.1 * _abs(f) * distance + _TINY) * apply_operation("gt", g, 0)
            rates.append(_min(rate, max_rate))
        return rates


def sample_forced_paths(
    sampler: PathSampler, forcing: Forcing, starts: Array, times: Array, rng: np.random.Generator, n_jobs: int
) -> Array:
    """Return (variables, paths, times). A step ends at each switch and each checkpoint of `forcing`."""

    def run_schedule(schedule: Schedule, starts: Array, times: Array) -> Array:
        # A switch can make the system much faster, which the controller detects only from short steps after it.
        begins, ends = schedule.segments[schedule.segments[:, 0] > 0].T
        restarts = begins + np.outer(_RESTART_FRACTIONS, np.minimum(ends - begins, 1e-3 * forcing.end))
        stops = np.union1d(restarts, schedule.checkpoints)
        first_stop = min(stop for stop in (*times[:2], *stops[:2]) if stop > 0)
        # The initial step size is small enough for any system; the controller then increases it.
        state = {
            **dict(zip(sampler.variables, starts, strict=True)),
            STEP_SIZE: 1e-8 * min(first_stop, 1e-2 * forcing.end),
        }
        return sampler.sample_paths(state, times, rng, n_jobs, stops)

    schedule = forcing.schedule
    if forcing.state_terms:
        # The terms are checked at the state of a separate path, because stops that depend on a path would bias it.
        pilot = run_schedule(schedule, starts[:, :1], np.array([_PILOT_FRACTION * forcing.end]))
        states = dict(zip(sampler.variables, pilot[:, 0].repeat(2, axis=1), strict=True))
        schedule = forcing.refine_schedule(schedule, np.array([0, forcing.end]), states)
    return run_schedule(schedule, starts, times)
