"""Normal random numbers by the Box-Muller transform, which in SIMD is several times as fast as NumPy's ziggurat."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ..._symbolic.expressions import apply_operation, make_symbol
from ..._symbolic.native.program import LANE_COUNT, UpdateProgram
from ..._utils.arguments import FrozenDistribution, draw_samples
from ..._utils.arrays import Array

# One uniform number of 53 bits gives two normal ones: 13 bits select the angle, and 40 the radius, which reaches 7.4.
_ANGLE_COUNT = 2**13
_MIN_TRANSFORM_SIZE = 4096  # NumPy is faster for fewer numbers


def create_sampler(distribution: FrozenDistribution) -> Callable[[tuple[int, ...], np.random.Generator], Array]:
    """Return a function of a shape and a generator that samples `distribution`."""
    if type(distribution.dist).__name__ != "norm_gen":
        return partial(draw_samples, distribution)
    return partial(draw_normal, mean=float(distribution.mean()), std=float(distribution.std()))


def draw_normal(shape: tuple[int, ...], rng: np.random.Generator, mean: float = 0.0, std: float = 1.0) -> Array:
    """Return independent normal numbers."""
    size = math.prod(shape)
    if size < _MIN_TRANSFORM_SIZE:
        return rng.normal(mean, std, shape)
    pairs = np.empty((2, LANE_COUNT * math.ceil(size / (2 * LANE_COUNT))))
    rng.random(out=pairs[0])
    for program in _build_transforms(mean, std):
        program.update_in_place(pairs, np.empty((1, 0, pairs.shape[1])))
    return pairs.ravel()[:size].reshape(shape)


@lru_cache(maxsize=256)
def _build_transforms(mean: float, std: float) -> list[UpdateProgram]:
    """Return the maps from a uniform number to polar coordinates, and on to Cartesian ones.

    Two short loops are faster than a long one, because the processor overlaps more of their iterations.
    """
    first, second = make_symbol("first"), make_symbol("second")
    sector = apply_operation("floor", first * _ANGLE_COUNT)
    radius = apply_operation("sqrt", -2 * apply_operation("log", sector + 1 - first * _ANGLE_COUNT))
    polar = {"first": std * radius, "second": (sector + 0.5) * (2 * math.pi / _ANGLE_COUNT)}
    cartesian = {
        name: mean + first * apply_operation(kind, second) for name, kind in zip(polar, ("cos", "sin"), strict=True)
    }
    return [UpdateProgram(polar, []), UpdateProgram(cartesian, [])]
