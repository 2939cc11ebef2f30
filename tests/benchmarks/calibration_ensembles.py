"""Coverage of the errors of sampled rates on equations at the default tolerance, compared with exact rates.

Usage: python calibration_ensembles.py [PARTS OF NAMES]. It fails unless 95% of the values are within their error, and
all are within twice their error. It lists each call that raises an error.
"""

import sys
import time
from functools import partial
from itertools import count

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support import coupled_models as models
from support.exact_systems import SYSTEMS

import markovdce as md

RATES = ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow"]
SEEDS = count()


def iter_well_chain(size):
    table = md.effects(models.create_well_chain(size), method="monte_carlo", seed=next(SEEDS))
    for row in table.itertuples():
        yield row, models.compute_well_chain_rate(size, int(row.source[1:]), int(row.target[1:]))


def iter_transformed(size):
    matrix = np.eye(size, k=1) - 0.5 * np.eye(size, k=-1) - 1.5 * np.eye(size)
    linear, transformed = models.create_transformed_linear(matrix)
    table = md.effects(transformed, RATES, method="monte_carlo", seed=next(SEEDS))
    yield from zip(table.itertuples(), md.effects(linear, RATES)["value"], strict=True)


def iter_grid_system(name):
    case = SYSTEMS[name]()
    for (effect, horizon), exact in case.exact.items():
        if horizon is None and effect != "variance_effect":
            try:
                yield (
                    getattr(md, effect)(case.model, source="y", target="x", method="monte_carlo", seed=next(SEEDS)),
                    exact,
                )
            except md.Error as error:
                print(f"    {effect} RAISED {type(error).__name__}: {str(error)[:170]}")


CASES = {
    **{f"chain of {size} wells": partial(iter_well_chain, size) for size in (4, 8, 30)},
    "transformed linear": partial(iter_transformed, 4),
    **{f"grid: {name}": partial(iter_grid_system, name) for name in SYSTEMS if not name.startswith("map")},
}
ratios = []
for name, iter_results in CASES.items():
    if any(part in name for part in sys.argv[1:] or [""]):
        start = time.process_time()
        new_ratios = [abs(result.value - exact) / (result.error + 1e-12) for result, exact in iter_results()]
        summary = f"{len(new_ratios):3} values, largest ratio {max(new_ratios, default=0):.2f}"
        print(f"{name:36} {summary} {time.process_time() - start:5.1f} s", flush=True)
        ratios += new_ratios
coverage = np.mean(np.array(ratios) <= 1)
print(f"{coverage:.1%} of {len(ratios)} values are within their error. The largest ratio is {max(ratios):.2f}.")
sys.exit(int(coverage < 0.95 or max(ratios) > 2))
