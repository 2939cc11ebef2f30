"""SDEs and maps whose effects are known without a grid, from the Lyapunov equation or by quadrature."""

import math
from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, stats

import markovdce as md

CIRCLE = (0, 2 * math.pi)


class ExactCase(NamedTuple):
    """A model, and in `exact` a dict from (quantifier name, horizon) to the effect of y on x."""

    model: object
    exact: dict
    tolerance: float = 1e-4

    def compute_effect(self, effect, horizon):
        options = {} if horizon is None else {"horizon": horizon}
        return getattr(md, effect)(
            self.model, source="y", target="x", method="grid", tolerance=self.tolerance, **options
        )


def format_linear_rhs(matrix, mean):
    names = "xyz"[: len(matrix)]
    return {
        name: " + ".join(f"({a!r})*({v} - ({m!r}))" for a, v, m in zip(row, names, mean, strict=False) if a) or "0"
        for name, row in zip(names, np.asarray(matrix, dtype=float).tolist(), strict=True)
    }


def compute_conditional_covariance(covariance, conditioning):
    """Return the covariance of the state conditional on the variables with the indices `conditioning`."""
    return covariance - covariance[:, conditioning] @ np.linalg.solve(
        covariance[np.ix_(conditioning, conditioning)], covariance[conditioning]
    )


def compute_gaussian_transfer(covariance, propagator, noise_covariance):
    """Return the transfer entropy from y to x, for the future `propagator @ state` plus noise."""
    without, with_y = (
        propagator[0] @ compute_conditional_covariance(covariance, conditioning) @ propagator[0]
        for conditioning in ([0], [0, 1])
    )
    return math.log1p((without - with_y) / (with_y + noise_covariance[0, 0])) / 2


def compute_variance_effect(matrix, solve_lyapunov):
    cut = matrix.copy()
    cut[0, 1] = 0
    return solve_lyapunov(matrix)[0, 0] / solve_lyapunov(cut)[0, 0] - 1


def create_linear_case(drift, noise=None, mean=(0, 0, 0), horizon=None):
    a = np.array(drift, dtype=float)
    noise = np.eye(len(a)) if noise is None else np.array(noise, dtype=float)
    names, stds = "xyz"[: len(a)], np.sqrt(np.diag(noise))
    correlations = {(names[i], names[j]): noise[i, j] / stds[i] / stds[j] for i, j in np.argwhere(np.triu(noise, 1))}
    model = md.SDE(format_linear_rhs(a, mean), dict(zip(names, stds, strict=True)), correlation=correlations or None)

    def solve_lyapunov(matrix):
        identity = np.eye(len(matrix))
        return np.linalg.solve(np.kron(matrix, identity) + np.kron(identity, matrix), -noise.ravel()).reshape(a.shape)

    c = solve_lyapunov(a)
    explained = compute_conditional_covariance(c, [0]) - compute_conditional_covariance(c, [0, 1])
    exact = {
        ("transfer_entropy", None): a[0] @ explained @ a[0] / 2 / noise[0, 0],
        ("ay_polani_flow", None): a[0, 1] ** 2 * c[1, 1] / 2 / noise[0, 0],
        ("liang_kleeman_flow", None): a[0, 1] * c[0, 1] / c[0, 0],
    }
    if len(a) == 2 and a[1, 1]:
        exact["variance_effect", None] = compute_variance_effect(a, solve_lyapunov)
    if len(a) == 3:
        exact["causation_entropy", None] = a[0, 1] ** 2 / 2 / noise[0, 0] / np.linalg.inv(c)[1, 1]
    if horizon:
        propagator = linalg.expm(a * horizon)
        exact["transfer_entropy", horizon] = compute_gaussian_transfer(c, propagator, c - propagator @ c @ propagator.T)
    return ExactCase(model, exact, 1e-4 if len(a) == 2 else 1e-3)


def create_transformed_case(case, model):
    """Return the case of `model`, a change of coordinates of `case`, which preserves the transfer entropy."""
    return ExactCase(model, {key: value for key, value in case.exact.items() if key[0] == "transfer_entropy"})


def create_double_well_case(noise=0.5, c=0.5, w=1, quartic=0, tilt=0, bounds=None):
    """Create the drift −(I + wJ)∇V, whose density is exp(−2V/noise) for every w, and with `bounds` for w = 0."""
    model = md.SDE(
        {
            "x": "-(x^3 - x - c*y + tilt) + w*(y + 4*q*y^3 - c*x)",
            "y": "-(y + 4*q*y^3 - c*x) - w*(x^3 - x - c*y + tilt)",
        },
        {"x": math.sqrt(noise), "y": math.sqrt(noise)},
        parameters={"c": c, "w": w, "q": quartic, "tilt": tilt},
        bounds=bounds,
    )
    (nodes, weights), radius = np.polynomial.legendre.leggauss(300), 3 + 4 * math.sqrt(noise)
    x, y = (np.interp(nodes, [-1, 1], (bounds or {}).get(name, (-radius, radius))) for name in "xy")
    x = x[:, None]
    potential = x**4 / 4 - x**2 / 2 + tilt * x + y**2 / 2 + quartic * y**4 - c * x * y
    probabilities = np.exp(-2 * (potential - potential.min()) / noise) * np.outer(weights, weights)
    probabilities /= probabilities.sum()
    forcing = c * y + w * (y + 4 * quartic * y**3)
    explained = forcing - (probabilities * forcing).sum(axis=1, keepdims=True) / (
        probabilities.sum(axis=1, keepdims=True) + 1e-300
    )
    y_residual = y - (probabilities * y).sum(axis=1, keepdims=True) / (
        probabilities.sum(axis=1, keepdims=True) + 1e-300
    )
    exact = {
        ("transfer_entropy", None): (probabilities * explained**2).sum() / 2 / noise,
        ("ay_polani_flow", None): (probabilities * (forcing - (probabilities * forcing).sum()) ** 2).sum() / 2 / noise,
    }
    # l = E[f ∂ ln ρ(y | x)] + (noise/2) E[∂² ρ(y | x) / ρ(y | x)], and the second mean is 0.
    exact["liang_kleeman_flow", None] = (probabilities * explained * y_residual).sum() * 2 * c / noise
    return ExactCase(model, exact)


def create_phase_case(detuning, coupling, feedback, noise):
    """Create two phase oscillators, whose difference has Adler's density and is independent of either phase."""
    model = md.SDE(
        {"x": "1 + k*sin(y - x)", "y": "1 + d + b*sin(x - y)"},
        {"x": noise, "y": noise},
        parameters={"d": detuning, "k": coupling, "b": feedback},
        periodic={"x": CIRCLE, "y": CIRCLE},
    )
    nodes, weights = np.polynomial.legendre.leggauss(200)
    phase_difference, offset = np.linspace(*CIRCLE, 400, endpoint=False)[:, None], math.pi * (nodes + 1)
    potential_change = -detuning * offset - (coupling + feedback) * (
        np.cos(phase_difference + offset) - np.cos(phase_difference)
    )
    density = np.exp(potential_change / noise**2) @ weights
    forcing = coupling * np.sin(phase_difference[:, 0])
    rate = np.cov(forcing, aweights=density, bias=True) / 2 / noise**2
    return ExactCase(model, {("transfer_entropy", None): rate, ("ay_polani_flow", None): coupling**2 / 4 / noise**2})


def create_autoregression_case(matrix, amplitudes=None, mean=(0, 0, 0), horizon=3):
    a = np.array(matrix, dtype=float)
    amplitudes = np.eye(len(a)) if amplitudes is None else np.array(amplitudes, dtype=float)
    update = {
        name: f"{rhs} + ({m!r})" + "".join(f" + ({g!r})*e{k}" for k, g in enumerate(row) if g)
        for (name, rhs), row, m in zip(format_linear_rhs(a, mean).items(), amplitudes.tolist(), mean, strict=False)
    }

    def solve_lyapunov(matrix):
        return np.linalg.solve(np.eye(a.size) - np.kron(matrix, matrix), (amplitudes @ amplitudes.T).ravel()).reshape(
            a.shape
        )

    c, exact = solve_lyapunov(a), {}
    for steps in (1, horizon):
        propagator = np.linalg.matrix_power(a, steps)
        exact["transfer_entropy", steps] = compute_gaussian_transfer(c, propagator, c - propagator @ c @ propagator.T)
    exact["ay_polani_flow", 1] = math.log1p(a[0, 1] ** 2 * c[1, 1] / (amplitudes[0] @ amplitudes[0])) / 2
    if len(a) == 2:
        exact["variance_effect", None] = compute_variance_effect(a, solve_lyapunov)
    model = md.Map(update, {f"e{k}": stats.norm() for k in range(len(a))})
    return ExactCase(model, exact, 1e-4 if len(a) == 2 else 1e-3)


def create_driven_map_case(autonomous_term, noise, breakpoints=None):
    """Create x' = f(x) + y + noise with white normal y, whose transfer entropy is h(y + noise) − h(noise)."""
    model = md.Map({"x": f"{autonomous_term} + y + a", "y": "b"}, {"a": noise, "b": stats.norm()})
    nodes, weights = np.polynomial.legendre.leggauss(400)
    ends = breakpoints or (-40, 0, 40)
    pieces = list(zip(ends[:-1], np.diff(ends), strict=True))
    a = np.concatenate([low + (nodes + 1) * length / 2 for low, length in pieces])
    noise_weights = np.concatenate([weights * length / 2 for _, length in pieces]) * noise.pdf(a)
    sums = np.linspace(-40, 40, 801)
    density = stats.norm.pdf(sums[:, None] - a) @ noise_weights + 1e-300
    return ExactCase(
        model,
        {("transfer_entropy", 1): integrate.trapezoid(-density * np.log(density), sums) - noise.entropy()},
    )


def create_one_way_case():
    return create_linear_case([[-1, 1], [0, -1]], [[0.25, 0], [0, 0.25]], horizon=1)


def create_one_way_map_case():
    return create_autoregression_case([[0.5, 0.4], [0, 0.6]], [[0.5, 0], [0, 0.5]])


NORMALS = {"a": stats.norm(scale=0.5), "b": stats.norm(scale=0.5)}

SYSTEMS = {
    "one way": create_one_way_case,
    "two ways": lambda: create_linear_case([[-1, 2], [-0.5, -0.7]], horizon=0.5),
    "weak coupling, 0.01": lambda: create_linear_case([[-1, 0.01], [0, -1]], horizon=1),
    "weak coupling, 0.001": lambda: create_linear_case([[-1, 0.001], [0.5, -1]]),
    "near synchrony, one way": lambda: create_linear_case([[-1, 10], [0, -1]], horizon=1),
    "near synchrony, two ways": lambda: create_linear_case([[-21, 20], [20, -21]]),
    "near synchrony, slaved": lambda: create_linear_case([[-30, 30], [0, -1]], [[0.2, 0], [0, 1]]),
    "rotation, 10": lambda: create_linear_case([[-1, 10], [-10, -1]], horizon=0.3),
    "rotation, 30, uneven noise": lambda: create_linear_case([[-1, 30], [-30, -1]], [[1, 0], [0, 4]]),
    "fast source, 100": lambda: create_linear_case([[-1, 5], [0, -100]], horizon=0.5),
    "fast target, 100": lambda: create_linear_case([[-100, 30], [0, -1]], horizon=0.05),
    "scales 1e-3 and 1e3": lambda: create_linear_case([[-1, 1e-6], [-3e5, -1]], [[1e-6, 0], [0, 1e6]], horizon=1),
    "mean far from 0": lambda: create_linear_case([[-1, 1], [-0.3, -1]], mean=(1e4, -500), horizon=1),
    "correlated noise, 0.3": lambda: create_linear_case([[-1, 2], [-0.5, -0.7]], [[1, 0.4], [0.4, 2]]),
    "correlated noise, -0.95": lambda: create_linear_case([[-1, 1], [0, -2]], [[1, -0.95], [-0.95, 1]]),
    "target with little noise": lambda: create_linear_case([[-0.6, 0.8], [-0.6, -0.5]], [[0.01, 0], [0, 36]]),
    "source without noise": lambda: create_linear_case([[-0.5, -1], [1, 0]], [[1, 0], [0, 0]]),
    "double well, rotation": create_double_well_case,
    "double well, quartic": lambda: create_double_well_case(quartic=1),
    "double well, strong rotation": lambda: create_double_well_case(w=5, quartic=0.25),
    "double well, detailed balance": lambda: create_double_well_case(w=0, quartic=0.25, tilt=0.1),
    "double well, 8 kT": lambda: create_double_well_case(noise=0.1, quartic=0.1, tilt=0.02),
    "double well, 20 kT": lambda: create_double_well_case(noise=0.04, w=0, tilt=0.01),
    "double well, 20 kT, rotation": lambda: create_double_well_case(noise=0.04, w=0.5, tilt=0.01),
    "reflecting boundaries": lambda: create_double_well_case(w=0, bounds={"x": (-1, 1.5), "y": (0, 2)}),
    "phases, drifting": lambda: create_phase_case(0.8, 0.5, 0, 0.5),
    "phases, locked": lambda: create_phase_case(0.2, 1, 0.5, 0.3),
    "target exp(x)": lambda: create_transformed_case(
        create_one_way_case(),
        md.SDE({"x": "x*(-log(x) + y + 0.125)", "y": "-y"}, {"x": "0.5*x", "y": 0.5}, start={"x": 1}),
    ),
    "both exponentials": lambda: create_transformed_case(
        create_one_way_case(),
        md.SDE({"x": "x*(log(y/x) + 0.125)", "y": "y*(0.125 - log(y))"}, {"x": "0.5*x", "y": "0.5*y"}),
    ),
    "target sinh(x)": lambda: create_transformed_case(
        create_one_way_case(),
        md.SDE({"x": "sqrt(1 + x^2)*(y - asinh(x)) + x/8", "y": "-y"}, {"x": "sqrt(1 + x^2)/2", "y": 0.5}),
    ),
    "target tanh(x)": lambda: create_transformed_case(
        create_one_way_case(),
        md.SDE({"x": "(1 - x^2)*(y - atanh(x) - x/4)", "y": "-y"}, {"x": "(1 - x^2)/2", "y": 0.5}),
    ),
    "source y + x²": lambda: create_transformed_case(
        create_linear_case([[-1, 1], [0, -1]], [[0.25, 0], [0, 0.25]]),
        md.SDE(
            {"x": "-x + y - x^2", "y": "(2*x - 1)*(y - x^2) - 2*x^2 + 0.25"},
            {"x": {"a": 0.5}, "y": {"a": "x", "b": 0.5}},
        ),
    ),
    "source y exp(x/2)": lambda: create_transformed_case(
        create_linear_case([[-1, 1], [0, -1]], [[0.25, 0], [0, 0.25]]),
        md.SDE(
            {"x": "-x + y*exp(-x/2)", "y": "y*(y*exp(-x/2) - x)/2 - 31*y/32"},
            {"x": {"a": 0.5}, "y": {"a": "y/4", "b": "exp(x/2)/2"}},
        ),
    ),
    "three in a row": lambda: create_linear_case([[-1, 1, 0], [0, -1, 1], [0, 0, -1]]),
    "three, common driver": lambda: create_linear_case([[-1, 0.5, 1], [0, -1.5, 1], [0, 0, -0.7]]),
    "three in a ring": lambda: create_linear_case([[-1, 2, 0], [0, -1, 1], [-1, 0, -1]]),
    "map, one way": create_one_way_map_case,
    "map, weak coupling": lambda: create_autoregression_case([[0.5, 0.005], [0.2, 0.6]]),
    "map, long memory": lambda: create_autoregression_case([[0.95, 0.1], [0, 0.98]], horizon=10),
    "map, near synchrony": lambda: create_autoregression_case([[0.1, 0.85], [0, 0.95]], [[0.3, 0], [0, 1]]),
    "map, rotation": lambda: create_autoregression_case([[0.3, 0.9], [-0.9, 0.3]]),
    "map, correlated noise": lambda: create_autoregression_case([[0.5, 0.4], [-0.2, 0.6]], [[1, 0], [0.8, 0.6]]),
    "map, scales and means": lambda: create_autoregression_case(
        [[0.5, 4e-7], [2e5, 0.6]], [[1e-3, 0], [0, 1e3]], (5, -1e6)
    ),
    "map, target exp(x)": lambda: create_transformed_case(
        create_one_way_map_case(), md.Map({"x": "sqrt(x)*exp(0.4*y + a)", "y": "0.6*y + b"}, NORMALS)
    ),
    "map, bistable": lambda: create_driven_map_case("3*tanh(x)", stats.norm(scale=0.5)),
    "map, logistic noise": lambda: create_driven_map_case("2*sin(x)", stats.logistic(scale=0.5)),
    "map, Laplace noise": lambda: create_driven_map_case("0.5*x", stats.laplace(scale=0.7)),
    "map, uniform noise": lambda: create_driven_map_case("0.5*x", stats.uniform(-1, 2), (-1, 1)),
    "map, three variables": lambda: create_autoregression_case([[0.5, 0.4, 0.2], [0, 0.6, 0.3], [-0.2, 0, 0.4]]),
}
