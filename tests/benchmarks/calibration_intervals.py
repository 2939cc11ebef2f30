"""The accuracy of interval probabilities, hitting times and committors on default grids, and their errors."""

import math

import numpy as np
from scipy import integrate, stats

import markovdce as md

CASE_COUNT = 8


def solve_diffusion(log_density, diffusivity, low, start, lower_set, goal):
    """Return the tail probability, the hitting time and the committor as a function, by quadrature."""
    x = np.linspace(low, goal, 200_001)
    density = np.exp(log_density(x))
    total = integrate.quad(lambda x: math.exp(log_density(x)), goal, goal + 40)[0] + np.trapezoid(density, x)
    resistance = 1 / (density * diffusivity(x))
    times = integrate.cumulative_trapezoid(
        resistance * integrate.cumulative_trapezoid(density, x, initial=0), x, initial=0
    )
    scale = integrate.cumulative_trapezoid(resistance * (x > lower_set), x, initial=0)
    return (
        1 - np.trapezoid(density, x) / total,
        times[-1] - np.interp(start, x, times),
        lambda y: np.interp(y, x, scale / scale[-1]),
    )


def solve_autoregression(slope, start, lower_set, goal):
    """Return the same for x' = `slope` x + a standard normal variable, from the integral equations."""

    def solve(low, reward):
        nodes, weights = np.polynomial.legendre.leggauss(120)
        nodes, weights = low + (goal - low) * (nodes + 1) / 2, weights * (goal - low) / 2
        values = np.linalg.solve(np.eye(120) - stats.norm.pdf(nodes - slope * nodes[:, None]) * weights, reward(nodes))
        return lambda x: reward(x) + stats.norm.pdf(nodes - slope * x[:, None]) * weights @ values

    committor = solve(lower_set, lambda x: stats.norm.sf(goal - slope * x))
    time = solve(-12, np.ones_like)(np.array([start]))[0]
    return (
        stats.norm.sf(goal * (1 - slope**2) ** 0.5),
        time,
        lambda x: np.where((x < lower_set) | (x > goal), x > goal, committor(x)),
    )


MODELS = {
    "Ornstein-Uhlenbeck": (
        md.SDE({"x": "-x"}, {"x": 2**0.5}),
        0,
        lambda *x: solve_diffusion(lambda x: -(x**2) / 2, np.ones_like, -9, *x),
    ),
    "double well, 8 kT": (
        md.SDE({"x": "32*x*(1 - x^2)"}, {"x": 2**0.5}),
        0,
        lambda *x: solve_diffusion(lambda x: -8 * (x**2 - 1) ** 2, np.ones_like, -2.2, *x),
    ),
    "double well, 30 kT": (
        md.SDE({"x": "120*x*(1 - x^2)"}, {"x": 2**0.5}),
        0,
        lambda *x: solve_diffusion(lambda x: -30 * (x**2 - 1) ** 2, np.ones_like, -1.8, *x),
    ),
    "multiplicative noise": (
        md.SDE({"x": "x*(2 - x)"}, {"x": "0.5*x"}),
        2,
        lambda *x: solve_diffusion(lambda x: 14 * np.log(x) - 8 * x, lambda x: x**2 / 8, 0.02, *x),
    ),
    "autoregression": (
        md.Map({"x": "0.7*x + e"}, noise={"e": stats.norm()}),
        0,
        lambda *x: solve_autoregression(0.7, *x),
    ),
}

rng = np.random.default_rng(0)
for name, (model, centre, solve) in MODELS.items():
    chain, rows = md.discretize(model), []
    labels = np.array(chain.variables["x"])
    for start, lower_set, goal in centre + rng.uniform([-1.1, -1, 0.3], [-0.5, -0.3, 1.2], (CASE_COUNT, 3)):
        event = {"x": md.Interval(goal, math.inf)}
        probability, time, committor = solve(start, lower_set, goal)
        results = [
            (chain.stationary().prob(event), probability, probability),
            (chain.hitting_time(event, {"x": start}), time, time),
            (md.compute_committor(chain, {"x": md.Interval(-math.inf, lower_set)}, event), committor(labels), 1),
        ]
        rows.append([(np.max(abs(value - truth)) / scale, value.error / scale) for value, truth, scale in results])
    print(f"{name}, {chain.size} cells")
    for title, (distances, errors) in zip(
        ("probability", "hitting time", "committor"), np.transpose(rows, (1, 2, 0)), strict=True
    ):
        print(
            f"  {title}: largest relative distance {distances.max():.1g}, covered in {np.sum(distances <= errors)} of "
            f"{CASE_COUNT}, median error/distance {np.median(errors / distances):.2g}, largest error {errors.max():.1g}"
        )
