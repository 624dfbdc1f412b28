"""Seeded values, and views of every kind."""

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
INTEGERS = [np.dtype(kind + size) for kind in "iu" for size in "1248"]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def values(rng, shape, dtype, kind="plain"):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < {"plain": 0.5, "ties": 0.995, "extreme": 0.005, "zeros": 0}[kind])
    if kind == "zeros":  # of one sign but for a few, so that results of both signs are likely at any length
        share = rng.choice([0.5, 0.1, 0.01, 3 / max(np.prod(shape), 6)])
        return np.where((rng.random(shape) < share) ^ (rng.random() < 0.5), 0.0, -0.0).astype(dtype)
    if kind == "ties":
        return np.asarray(rng.integers(-2, 3, shape)).astype(dtype)
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = (low, high) if kind == "extreme" else (max(low, -50), 50)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    normal = np.asarray(rng.standard_normal(shape))
    if kind == "extreme":
        special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        normal = np.where(rng.random(shape) < 3 / max(normal.size, 6), special, normal + 100)
    return normal.astype(dtype)


def shape_of_about(rng, size):
    """One to three axes that share `size` elements, evenly or not at all, and up to two more of length 1."""
    shares = rng.dirichlet(np.full(rng.integers(1, 4), 0.7))
    sizes = [max(2, round(size**share)) for share in np.sort(shares)[:-1]]
    return tuple(map(int, rng.permutation([*sizes, size // np.prod(sizes, dtype=int) + 1, *[1] * rng.integers(3)])))


def random_view(rng, array, broadcast=False):
    """The same values (or, with `broadcast`, maybe repeats of some) under other strides and another alignment."""
    kind = rng.integers(6)
    if kind < 2 or array.ndim == 0:
        return array
    order = rng.permutation(array.ndim) if kind >= 4 else np.arange(array.ndim)
    steps = rng.choice([1, 1, 1, -1, 2, -3], array.ndim) if kind in (3, 5) else np.ones(array.ndim, int)
    margins = rng.choice([0, 0, 1, 3], array.ndim)
    permuted = array.transpose(order)
    shape = np.array(permuted.shape) * abs(steps) + margins
    shift = rng.choice([0, 0, 1, 2])
    base = np.zeros(shape.prod() + shift, array.dtype)[shift:].reshape(shape)
    view = base[tuple(slice(margin, None) for margin in margins)][tuple(slice(None, None, step) for step in steps)]
    view[...] = permuted
    view = view.transpose(np.argsort(order))
    if broadcast and rng.random() < 0.3:
        view = np.broadcast_to(view[tuple(slice(rng.choice([1, None])) for _ in view.shape)], view.shape)
    return view
