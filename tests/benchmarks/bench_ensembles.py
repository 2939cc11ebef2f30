"""Default calls on nonlinear equations from the literature, most of which are too large for a grid.

Usage: python bench_ensembles.py [PARTS OF NAMES]. Each line has the CPU and the elapsed seconds, without compilation.
"""

import resource
import sys
import time
import warnings
from functools import partial

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from scipy import stats
from support import coupled_models as models

import markovdce as md


def create_pair(equations, first, second, diffusion):
    """Return an oscillator that is driven by a copy of itself. `first` and `second` fill in their equations."""
    drift = {
        f"{x}{k}": rhs.format(k=k, **values) for k, values in enumerate([first, second]) for x, rhs in equations.items()
    }
    model = md.SDE(drift, {f"{x}{k}": amplitude for k in (0, 1) for x, amplitude in diffusion.items()})
    return partial(md.transfer_entropy, model, source=[f"{x}1" for x in equations], target=[f"{x}0" for x in equations])


RADIAL = "(1 - x{k}^2 - y{k}^2)"
STUART_LANDAU = {"x": RADIAL + "*x{k} - {w}*y{k} + {c}*(x1 - x0)", "y": RADIAL + "*y{k} + {w}*x{k} + {c}*(y1 - y0)"}
FITZHUGH_NAGUMO = {"v": "v{k} - v{k}^3/3 - w{k} + 0.5 + {c}*(v1 - v0)", "w": "0.08*(v{k} + 0.7 - 0.8*w{k})"}
ROSSLER = {"x": "-{w}*y{k} - z{k} + {c}*(x1 - x0)", "y": "{w}*x{k} + 0.15*y{k}", "z": "0.2 + z{k}*(x{k} - 10)"}
LORENZ = md.SDE({"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}, dict.fromkeys("xyz", 2))
BURGERS = md.ODE({"a": "a*d - c*b", "b": "-a*c - b*d", "c": "2*a*b", "d": "b^2 - a^2"})
BURGERS_START = stats.multivariate_normal([1, 1, 1, 1], np.eye(4) + 0.5)
# The height, the three coefficients of the exponent, and the centre of each term of the Müller-Brown potential.
WELLS = (
    (-200, -1, 0, -10, 1, 0),
    (-100, -1, 0, -10, 0, 0.5),
    (-170, -6.5, 11, -6.5, -0.5, 1.5),
    (15, 0.7, 0.6, 0.7, -1, 1),
)


def create_mueller_brown(temperature):
    drift = {"x": "0", "y": "0"}
    for height, a, b, c, x, y in WELLS:
        dx, dy = f"(x - {x})", f"(y - {y})"
        term = f"{height}*exp({a}*{dx}^2 + {b}*{dx}*{dy} + {c}*{dy}^2)"
        drift["x"] += f" - {term}*({2 * a}*{dx} + {b}*{dy})"
        drift["y"] += f" - {term}*({b}*{dx} + {2 * c}*{dy})"
    return md.SDE(drift, dict.fromkeys(drift, (2 * temperature) ** 0.5))


def compute_logistic_transfer(**options):
    mixture = "((y + 0.25*x)/1.25)"
    maps = md.Map({"x": "3.7*x*(1 - x)", "y": f"3.8*{mixture}*(1 - {mixture})"}, start={"x": 0.3, "y": 0.4})
    return md.transfer_entropy(md.discretize(maps, cells=24), source="x", target="y", **options)


RECHARGE = md.SDE({"T": "-0.075*T + 0.15*h", "h": "-0.15*T - 0.02*h"}, {"T": "0.25*(1 + 0.3*max(T, 0))", "h": 0.2})
JOBS = {
    "Kuramoto 3, p0 to p1": partial(md.transfer_entropy, models.create_kuramoto(3), source="p0", target="p1"),
    "Müller-Brown": partial(md.transfer_entropy, create_mueller_brown(15), source="y", target="x"),
    "recharge": partial(md.transfer_entropy, RECHARGE, source="h", target="T"),
    "logistic maps": compute_logistic_transfer,
    "8 wells, x4 to x3": partial(md.transfer_entropy, models.create_well_chain(8), source="x4", target="x3"),
    "8 wells, all pairs": partial(md.effects, models.create_well_chain(8)),
    **{f"Kuramoto {n}, all pairs": partial(md.effects, models.create_kuramoto(n)) for n in (4, 5, 20)},
    "van der Pol": partial(md.transfer_entropy, models.create_van_der_pol_pair(), source=["y", "w"], target=["x", "v"]),
    "Stuart-Landau": create_pair(STUART_LANDAU, {"w": 1, "c": 0.3}, {"w": 1.2, "c": 0}, {"x": 0.5, "y": 0.5}),
    "FitzHugh-Nagumo": create_pair(FITZHUGH_NAGUMO, {"c": 0.2}, {"c": 0}, {"v": 0.3}),
    "Rössler": create_pair(ROSSLER, {"w": 1.015, "c": 0.05}, {"w": 0.985, "c": 0}, {"x": 0.1}),
    "seasonal": partial(md.transfer_entropy, models.create_seasonal_oscillator(), source="h", target="T", given="p"),
    "Burgers": partial(md.liang_kleeman_flow, BURGERS, source="b", target="a", initial=BURGERS_START),
    "Lorenz-63": partial(md.transfer_entropy, LORENZ, source="y", target="x"),
    **{f"Lorenz-96 {n}, all pairs": partial(md.effects, models.create_lorenz96(n)) for n in (10, 40)},
}

md.effects(models.create_well_chain(4), target="x0", tolerance=0.5)  # loads the kernels
for name, run_job in JOBS.items():
    if any(part in name for part in sys.argv[1:] or [""]):
        start, wall_start = time.process_time(), time.perf_counter()
        with warnings.catch_warnings(record=True, action="always") as notes:
            try:
                result = run_job()
            except md.Error as error:
                result = f"RAISED {error}"
        if hasattr(result, "columns"):
            excess = (result["error"] / (0.02 * result["value"].abs().clip(0.1))).max()
            result = f"largest value {result['value'].max():.4g}, largest error / default tolerance {excess:.2f}"
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        times = f"{time.process_time() - start:5.1f} s {time.perf_counter() - wall_start:5.1f} s"
        print(f"{name:26} {times} {peak_megabytes:5.0f} MB  {result}", flush=True)
        for note in notes:
            print(f"    {note.message}")
