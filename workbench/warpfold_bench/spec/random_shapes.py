"""What ops draw their random cases' shapes with."""

import math
from random import Random

from warpfold_bench.spec.views import Shape

_MAX_NARROW_EXTENT = 200


def random_shape(random: Random, rank: int, items: float) -> Shape:
    inner = []
    if rank > 1 and random.random() < 0.5:
        inner = [random_extent(random, log_uniform(random, 1, _MAX_NARROW_EXTENT))]
    outer: list[int] = []
    for remaining in range(rank - len(inner), 0, -1):
        left = max(1.0, items / math.prod(outer + inner))
        outer.append(random_extent(random, left if remaining == 1 else left ** random.uniform(0, 2 / remaining)))
    random.shuffle(outer)
    return (*outer, *inner)


def random_extent(random: Random, about: float) -> int:
    """A plain, odd, prime or round number near `about`."""
    extent = max(1, round(about))
    match random.choice(("plain", "odd", "prime", "round")):
        case "odd":
            return extent - 1 | 1
        case "prime":
            return next(n for n in range(extent, 0, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        case "round":
            return extent - extent % (1 << max(0, extent.bit_length() - 3))
    return extent


def log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
