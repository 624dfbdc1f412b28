"""Seeded segment and group calls, and what each must give, worked out set by set."""

import ml_dtypes
import numpy as np
from arrays import FLOATS, random_view, values
from expected import NEED_VALUES, assert_reduced, ops_for

import warpfold as wf

SPREADS = ["equal", "uniform", "power-law", "mostly-empty", "one-half"]


def draw_offsets(rng, items, spread, dtype="i8"):
    """They may leave a few items out at either end."""
    first, last = (0, items) if rng.random() < 0.5 else np.sort(rng.integers(0, items + 1, 2) // [4, 1])
    mean = int(rng.choice([1, 3, 4, 20, 300]))
    count = max((last - first) // mean, 1)
    if spread == "equal":
        return np.arange(first, last + 1, mean).astype(dtype)
    if spread == "power-law":
        ends = first + (rng.pareto(1.1, count) + 1).astype(int).cumsum().clip(max=last - first)
        return np.append(first, ends).astype(dtype)
    cuts = rng.integers(first, (first + last) // 2 + 1 if spread == "one-half" else last + 1, count)
    if spread == "mostly-empty":
        cuts = rng.choice(cuts[:20], 600)
    return np.concatenate([[first], np.sort(cuts), [last]]).astype(dtype)


def resolved(picks, limit, mode, wraps):
    """−1 for one that is dropped."""
    slots = picks.astype(object) + limit * ((picks < 0) & wraps)
    if mode == "drop":
        return np.where((slots >= 0) & (slots < limit), slots, -1).astype(int)
    return (slots % limit if mode == "wrap" else slots.clip(0, limit - 1)).astype(int)


class Call:
    """With `size`, the cuts are groups. The op "softmax" stands for segment_softmax."""

    def __init__(self, x, cuts, op, axis=0, size=None, index=None, weights=None, **options):
        self.x, self.cuts, self.op, self.axis, self.size = x, cuts, op, axis, size
        self.lists = {name: one for name, one in (("index", index), ("weights", weights)) if one is not None}
        self.options = options

    def __repr__(self):
        x = self.x
        return f"{self.op} {x.dtype} {x.shape} {x.strides} axis={self.axis} {self.size} {[*self.lists]} {self.options}"

    def run(self, device, variant=None, **more):
        x, cuts = device.put(self.x), device.put(self.cuts)
        lists = {name: device.put(one) for name, one in self.lists.items()}
        if self.op == "softmax":
            function, settings = wf.segment_softmax, ()
        else:
            function, settings = (
                (wf.segment_reduce, (self.op,)) if self.size is None else (wf.group_reduce, (self.size, self.op))
            )
        arguments, options = (x, cuts, *settings, self.axis), lists | self.options | more
        if variant:
            result = wf.plan_of(function, *arguments, **options).pinned(variant).run(x, cuts, *lists.values(), **more)
        else:
            result = function(*arguments, **options)
        return tuple(map(device.get, result)) if type(result) is tuple else device.get(result)

    def sets(self):
        """The values with the axis first, and each set's positions among them."""
        x, mode = np.moveaxis(self.x, self.axis, 0), self.options.get("mode", "raise")
        if self.size is not None:
            slots = resolved(self.cuts, self.size, mode, False)
            return x, [np.flatnonzero(slots == group) for group in range(self.size)]
        rows = np.arange(len(x))
        if "index" in self.lists:
            rows = resolved(self.lists["index"], len(x), mode, self.options.get("wrap_negative_indices", True))
        x = x[rows]
        if "weights" in self.lists:
            working = "f8" if x.dtype == "f8" else "f4"
            with np.errstate(all="ignore"):
                x = (x.astype(working).T * self.lists["weights"].astype(working)).T
        spans = map(np.arange, self.cuts[:-1].astype(int), self.cuts[1:].astype(int))
        return x, [span[rows[span] >= 0] for span in spans]

    def check(self, results):
        x, sets = self.sets()
        if self.op == "softmax":
            return check_softmax(x, sets, np.moveaxis(results, self.axis, 0))
        lengths = np.array([len(one) for one in sets], int)
        for op, result in zip(self.op, results, strict=True) if type(self.op) is tuple else [(self.op, results)]:
            result = np.moveaxis(result, self.axis, 0)
            assert result.shape == (len(sets), *x.shape[1:])
            for length in np.unique(lengths):
                (numbers,) = (lengths == length).nonzero()
                self._check_sets(op, x, np.array([sets[number] for number in numbers], int), result[numbers])
        return None

    def _check_sets(self, op, x, positions, result):
        if positions.size == 0 and ("empty" in self.options or op in NEED_VALUES):
            nothing = self.options.get("empty") or of_nothing(op, result.dtype)
            np.testing.assert_array_equal(result.astype("f8"), np.full(result.shape, nothing, "f8"))
        elif op in ("argmax", "argmin"):
            found = getattr(np, op)(x[positions].astype("f8" if x.dtype in FLOATS else x.dtype), 1)
            np.testing.assert_array_equal(result, positions[np.indices(found.shape)[0], found], strict=True)
        elif x.dtype != self.x.dtype and result.dtype == self.x.dtype:  # weighted halves
            wanted = wf.reduce(x[positions], op, 1).astype("f8")
            scale = np.abs(x[positions]).max(initial=0, where=np.isfinite(x[positions]))
            limits = {"rtol": float(ml_dtypes.finfo(result.dtype).eps), "atol": 1e-5 * scale + 1e-7}
            with np.errstate(over="ignore"):
                np.testing.assert_allclose(result.astype("f8"), wanted.astype(result.dtype).astype("f8"), **limits)
        else:
            assert_reduced(op, x[positions], 1, result)


def of_nothing(op, dtype):
    if op.startswith("arg"):
        return -1
    if dtype in FLOATS:
        return np.nan
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"max": low, "min": high, "max_abs": 0}[op]


def check_softmax(x, sets, result):
    wanted, limits = np.zeros(x.shape), ml_dtypes.finfo(x.dtype)
    with np.errstate(all="ignore"):
        for positions in filter(len, sets):
            terms = np.exp(x[positions].astype("f8") - x[positions].astype("f8").max(0))
            wanted[positions] = terms / terms.sum(0, np.longdouble)
    assert result.dtype == x.dtype
    slack = float(limits.eps) * (1 if x.itemsize == 2 else 64)
    np.testing.assert_allclose(result.astype("f8"), wanted, slack, float(limits.smallest_subnormal))


def random_call(rng, dtype, kind, size=6000):
    """`kind` is "offsets", "bags", "groups" or "softmax"."""
    dtype = np.dtype(dtype)
    columns = [int(rng.choice([1, 2, 3, 4, 8, 20, 37, 64, 100])) for _ in range(rng.choice([0, 1, 1, 2]))]
    length, axis = int(rng.integers(size // np.prod(columns, dtype=int) + 8)), int(rng.integers(len(columns) + 1))
    draw = rng.choice(["plain", "plain", "ties"] + ["extreme", "zeros"] * (kind != "softmax"))
    x = random_view(rng, values(rng, (*columns[:axis], length, *columns[axis:]), dtype, draw), broadcast=True)
    options = {"mode": str(rng.choice(["raise", "raise", "clip", "wrap", "drop"])) if length else "drop"}
    ops = [op for op in ops_for(dtype) if op != "prod" or dtype not in FLOATS or length < 30]
    op = (
        "softmax"
        if kind == "softmax"
        else tuple(map(str, rng.choice(ops, 2)))
        if rng.random() < 0.2
        else str(rng.choice(ops))
    )
    if kind != "softmax" and rng.random() < 0.3:
        options["empty"] = 1

    def picks(count, limit):
        margin = 0 if options["mode"] == "raise" else limit // 4 + 1
        return random_view(rng, rng.integers(-margin, limit + margin, count).astype(rng.choice(["i4", "i8"])))

    if kind == "groups":
        groups = int(rng.choice([1, 3, 40, 700]))
        return Call(x, picks(length, groups), op, axis, groups, **options)
    items = int(rng.integers(2 * length + 2)) if kind == "bags" and length else length
    if kind == "bags" and length:
        options["index"] = picks(items, length)
    if kind == "bags" and dtype in FLOATS and rng.random() < 0.5:
        options["weights"] = random_view(rng, values(rng, items, rng.choice([dtype, "f4"])))
    offsets = draw_offsets(rng, items, rng.choice(SPREADS), rng.choice(["i4", "i8", "u8"]))
    return Call(x, random_view(rng, offsets), op, axis, **options)
