"""The time-step bias of simulated stationary mean squares of SDEs, relative to their exact values."""

import numpy as np

import markovdce as md

RUNS, TIMES = 8, np.arange(1, 500_000) * 2.0
X = np.linspace(-5, 5, 2001)
CASES = {
    "linear": (md.SDE({"x": "-x"}, {"x": 1}), 0.5),
    "double well": (md.SDE({"x": "x - x^3"}, {"x": 1}), np.average(X**2, weights=np.exp(X**2 - X**4 / 2))),
}

if __name__ == "__main__":
    for name, (model, exact) in CASES.items():
        ratios = [(model.simulate(TIMES, seed=seed).x ** 2).mean() / exact for seed in range(RUNS)]
        print(f"{name}: {np.mean(ratios) - 1:+.2%} ± {np.std(ratios, ddof=1) / RUNS**0.5:.2%}")
