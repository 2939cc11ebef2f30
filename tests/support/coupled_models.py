"""Nonlinear SDEs with many variables, and the exact rates of those that have them."""

import math

import numpy as np
from scipy import stats
from scipy.linalg import solve_continuous_lyapunov

import markovdce as md

SPRING, ROTATION, NOISE = 0.6, 0.7, 0.8
CIRCLE = (0, 2 * math.pi)


def create_well_chain(size):
    """Return double wells with the drift −(I + wA)∇V. The density is exp(−2V/γ) for every antisymmetric A."""

    def format_gradient(i):
        springs = "".join(f" + {SPRING}*(x{i} - x{j})" for j in (i - 1, i + 1) if 0 <= j < size)
        return f"(x{i}^3 - x{i}{springs})" if 0 <= i < size else "0"

    drift = {
        f"x{i}": f"-{format_gradient(i)} - {ROTATION}*({format_gradient(i + 1)} - {format_gradient(i - 1)})"
        for i in range(size)
    }
    return md.SDE(drift, dict.fromkeys(drift, math.sqrt(NOISE)))


def compute_well_chain_rate(size, source, target):
    """Return the transfer entropy rate between two wells, by quadrature with transfer matrices."""
    x = np.linspace(-3, 3, 401)
    site = np.exp(-2 * (x**4 / 4 - x**2 / 2) / NOISE)
    transfer = np.sqrt(np.outer(site, site)) * np.exp(-SPRING * np.subtract.outer(x, x) ** 2 / NOISE) / 100
    low, high = sorted((source, target))
    left, right = (np.linalg.matrix_power(transfer, count) @ np.sqrt(site) for count in (low, size - 1 - high))
    joint = left[:, None] * np.linalg.matrix_power(transfer, high - low) * right
    joint = (joint if target < source else joint.T) / joint.sum()  # indexed [target, source]
    score = np.gradient(np.log(joint / joint.sum(axis=1, keepdims=True)), x, axis=0)
    if abs(source - target) == 1:
        score += ROTATION * (source - target) * np.gradient(np.log(joint), x, axis=1)
    return NOISE / 8 * (joint * score**2).sum()


def create_transformed_linear(matrix):
    """Return dx = A x dt + dW, and the same system in the variables sinh(x). Both have the same information flows."""
    names = [f"x{i}" for i in range(len(matrix))]
    assert np.linalg.eigvalsh(solve_continuous_lyapunov(matrix, -np.eye(len(names)))).min() > 0
    sums = [
        " + ".join(f"{a}*log({x} + sqrt(1 + {x}^2))" for a, x in zip(row, names, strict=True) if a) for row in matrix
    ]
    drift = {x: f"sqrt(1 + {x}^2)*({terms}) + {x}/2" for x, terms in zip(names, sums, strict=True)}
    return md.LinearSDE(matrix, np.eye(len(names)), names), md.SDE(drift, {x: f"sqrt(1 + {x}^2)" for x in names})


def create_transformed_autoregression(matrix):
    """Return x' = A x + e, and the same map in the variables exp(x / 2) and sinh(x) in turn."""
    names = [f"x{i}" for i in range(len(matrix))]
    inverses = [f"asinh({x})" if i % 2 else f"2*log({x})" for i, x in enumerate(names)]
    sums = [" + ".join(f"{a}*{x}" for a, x in zip(row, inverses, strict=True) if a) for row in matrix]
    update = {f"x{i}": f"sinh({x} + e{i})" if i % 2 else f"exp(({x} + e{i})/2)" for i, x in enumerate(sums)}
    noise = {f"e{i}": stats.norm() for i in range(len(names))}
    return md.VAR(matrix, np.eye(len(names)), names), md.Map(update, noise, start=dict.fromkeys(names, 1))


def create_kuramoto(size):
    drift = {
        f"p{i}": f"{frequency} + ({' + '.join(f'sin(p{j} - p{i})' for j in range(size) if j != i)})/{size}"
        for i, frequency in enumerate(np.linspace(0.5, 1.5, size))
    }
    return md.SDE(drift, dict.fromkeys(drift, 0.7), periodic=dict.fromkeys(drift, CIRCLE))


def create_lorenz96(size):
    drift = {f"x{i}": f"(x{(i + 1) % size} - x{(i - 2) % size})*x{(i - 1) % size} - x{i} + 8" for i in range(size)}
    return md.SDE(drift, dict.fromkeys(drift, 1))


def create_van_der_pol_pair(coupling=0.1):
    drift = {"x": "v", "v": "0.2*(1 - x^2)*v - 1.04*x + k*(y - x)", "y": "w", "w": "0.2*(1 - y^2)*w - 0.96*y"}
    return md.SDE(drift, {"v": 0.3, "w": 0.3}, parameters={"k": coupling})


def create_seasonal_oscillator():
    drift = {"T": "-0.075*T + 0.15*h + 0.12*sin(p)*T", "h": "-0.15*T - 0.02*h", "p": 2 * math.pi / 12}
    return md.SDE(drift, {"T": "0.25*(1 + 0.3*max(T, 0))", "h": 0.2}, periodic={"p": CIRCLE})
