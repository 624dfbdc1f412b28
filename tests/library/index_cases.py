"""Seeded indexing calls of every kind, and what each must give, worked out item by item."""

import ml_dtypes
import numpy as np
from arrays import DTYPES, FLOATS, INTEGERS, random_view, shape_of_about, values

import warpfold as wf

FUNCTIONS = ["index_select", "gather", "scatter", "index_add", "index_put", "index_put_flat"]
UFUNCS = {"add": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def draw_indices(rng, shape, bound, dtype, strays=False):
    kind = rng.integers(4)
    index = np.asarray(rng.integers(0, max(bound, 1), shape))
    if kind == 1:
        index = np.sort(index, axis=None).reshape(shape)
    elif kind == 2:
        index = np.asarray(index % 3 % max(bound, 1))
    limits = np.iinfo(dtype)
    if limits.min and rng.random() < 0.5:
        index = np.where(rng.random(shape) < 0.3, index - bound, index)
    index = np.asarray(index.clip(limits.min, min(limits.max, 2**62))).astype(dtype)
    if strays:
        wild = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        index = np.where(rng.random(shape) < 0.1, wild, index)
    return index


class Call:
    """`arrays` are the table, the indices and, for a write, the values."""

    def __init__(self, function, table, indices, source=None, axis=0, reduction="none", **options):
        self.function, self.table, self.indices, self.source = function, table, tuple(indices), source
        self.axis, self.reduction, self.options = axis, reduction, options

    def __repr__(self):
        arrays = [(a.dtype.name, a.shape, a.strides) for a in (self.table, *self.indices, self.source) if a is not None]
        return f"{self.function} {arrays} axis={self.axis} {self.reduction} {self.options}"

    def plan(self, **options):
        descriptor = {
            "index_select": wf.IndexSelect(self.axis),
            "gather": wf.Gather(self.axis),
            "scatter": wf.Scatter(self.axis, self.reduction),
            "index_add": wf.Scatter(self.axis, "add"),
        }.get(self.function, wf.IndexPut(self.reduction == "add"))
        shapes = tuple(index.shape for index in self.indices)
        shape = shapes if self.function == "index_put" else shapes[0]
        return wf.IndexingPlan(
            descriptor, self.table.shape, self.table.dtype, shape, self.indices[0].dtype, **self.options, **options
        )

    def run(self, device, plan=None):
        table, indices = device.put(self.table), tuple(map(device.put, self.indices))
        index = indices if self.function == "index_put" else indices[0]
        arrays = (table, index) if self.source is None else (table, index, device.put(self.source))
        if plan:
            result = plan.run(*arrays)
        elif self.function.startswith("index_put"):
            result = wf.index_put(*arrays, accumulate=self.reduction == "add", **self.options)
        else:
            reduction = {"reduction": self.reduction} if self.function == "scatter" else {}
            result = getattr(wf, self.function)(*arrays, self.axis, **reduction, **self.options)
        assert self.source is None or result is table
        return device.get(result)

    def flat_positions(self):
        """Each item's row-major position in the table, or −1 if it is dropped."""
        numbers = np.arange(self.table.size).reshape(self.table.shape)
        bounds = {"index_put": numbers.shape, "index_put_flat": [numbers.size]}.get(self.function) or [
            numbers.shape[self.axis]
        ]
        slots = [self._resolve(index, bound) for index, bound in zip(self.indices, bounds, strict=False)]
        if self.function == "index_put_flat":
            return slots[0]
        padded = np.pad(numbers, (0, 1), constant_values=-1)
        inside = [slice(size) for size in numbers.shape]
        if self.function == "index_put":
            return np.asarray(padded[(*slots, *inside[len(slots) :])])
        if self.function in ("gather", "scatter"):
            inside = list(np.indices(slots[0].shape, sparse=True))
        inside[self.axis] = slots[0]
        return padded[tuple(inside)]

    def _resolve(self, index, bound):
        def slot(given):
            given += bound * (given < 0 and self.options.get("wrap_negative_indices", True))
            if 0 <= given < bound:
                return given
            mode = self.options["mode"]
            return given % bound if mode == "wrap" else min(max(given, 0), bound - 1) if mode == "clip" else -1

        return np.array([slot(given) for given in index.ravel().tolist()], int).reshape(index.shape)

    def check(self, result):
        dtype, positions = self.table.dtype, self.flat_positions()
        bits = f"u{dtype.itemsize}"
        assert result.dtype == dtype
        if self.source is None:
            return np.testing.assert_array_equal(
                result.view(bits), np.append(self.table.view(bits), np.zeros(1, bits))[positions], strict=True
            )
        kept = positions >= 0
        targets, given = positions[kept], np.broadcast_to(self.source, positions.shape)[kept]
        before, after = self.table.flatten(), result.flatten()
        untouched = np.ones(before.size, bool)
        untouched[targets] = False
        np.testing.assert_array_equal(after.view(bits)[untouched], before.view(bits)[untouched])
        if self.reduction in ("min", "max") and dtype in INTEGERS:
            given = given.astype(object).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        includes_self = self.options.get("include_self", True)
        counts = np.maximum(np.bincount(targets, minlength=before.size) + includes_self, 1)
        if not includes_self and self.reduction != "none":  # each cell's first update stands in for its own value
            named, firsts = np.unique(targets, return_index=True)
            before = before.astype("f8") if dtype in FLOATS else before
            before[named] = given[firsts].astype(before.dtype)
            targets, given = np.delete(targets, firsts), np.delete(given, firsts)
        if self.reduction == "mean" and dtype in INTEGERS:
            totals = before.astype(f"{dtype.kind}8")
            np.add.at(totals, targets, given.astype(dtype))
            return np.testing.assert_array_equal(after, totals // counts.astype(totals.dtype))
        wide = np.longdouble if dtype in FLOATS else dtype
        with np.errstate(all="ignore"):
            wanted, given = (
                a.astype("f8").astype(wide) if dtype in FLOATS else a.astype(dtype) for a in (before, given)
            )
            sizes, start = np.abs(wanted), wanted.copy()
            if self.reduction == "none":
                for target, value in zip(targets.tolist(), given, strict=True):
                    wanted[target] = value
            else:
                UFUNCS.get(self.reduction, np.add).at(wanted, targets, given)
            if self.reduction == "mean":
                wanted /= counts
            if dtype not in FLOATS:
                return np.testing.assert_array_equal(after, wanted)
            if self.reduction in ("min", "max", "add"):
                # A zero minimum is −0 if any value is; a zero maximum, or a sum of zeros, only if all are.
                negative, all_zero = np.signbit(start), start == 0
                (np.logical_or if self.reduction == "min" else np.logical_and).at(negative, targets, np.signbit(given))
                all_zero[targets[given != 0]] = False
                zero = all_zero if self.reduction == "add" else wanted == 0
                np.testing.assert_array_equal(np.signbit(after.astype("f8"))[zero], negative[zero])
            # Rounded once: half a unit in the last place, beside the float64 accumulator's own error.
            np.add.at(sizes, targets, np.abs(given))
            sizes = sizes if self.reduction in ("add", "mean") else np.abs(wanted)
            limits, got = ml_dtypes.finfo(dtype), after.astype("f8")
            slack = np.abs(wanted) * float(limits.eps) / 2 + float(limits.smallest_subnormal)
            slack += (np.bincount(targets, minlength=before.size) + 1) * 2.0**-52 * sizes
            narrowed = wanted.astype("f8").astype(dtype).astype("f8")
            right = (
                (np.abs(got - wanted) <= slack) & np.isfinite(wanted)
                | (got == narrowed)
                | np.isnan(got) & np.isnan(wanted)
            )
            assert right.all(), f"got {got[~right][:4]}, wanted {wanted[~right][:4]}"
        return None


def small_shapes(rng, function, mode, limit=30_000):
    """(the table's shape, the axis or the number of index arrays, the shape of the updates)."""

    def sizes(rank):
        return tuple(
            int(rng.choice([1, 2, 3, 4, 8, 16, 33, 100, 700, 5000, 0], p=[0.098] * 10 + [0.02])) for _ in range(rank)
        )

    while True:
        shape = sizes(rng.choice([1, 1, 2, 2, 2, 3, 4]))
        axis = int(rng.integers(len(shape)))
        updates = sizes(rng.choice([1, 1, 1, 2, 0]) if function.startswith("index_put") else 1)
        items = item_shape(function, shape, axis, updates)
        fits = max(np.prod(np.add(shape, 1)), np.prod(np.maximum(items, 1))) <= limit
        if fits and (0 not in shape or mode == "drop"):
            return shape, axis, updates


def large_shapes(rng, function, mode, size):
    """About `size` items, in a table of far fewer or more cells."""
    items, slots = shape_of_about(rng, size), rng.choice([0.001, 0.5, 6])
    axis = int(rng.integers(len(items)))
    if not function.startswith("index_put"):
        return (*items[:axis], int(items[axis] * slots) + 1, *items[axis + 1 :]), axis, items[axis : axis + 1]
    updates, row = (items[: axis + 1], items[axis + 1 :]) if function == "index_put" else (items, ())
    indexed = shape_of_about(rng, int(np.prod(updates) * slots) + 1)
    return indexed + row, len(indexed) - 1, updates


def item_shape(function, shape, axis, updates):
    """`axis` is the last that index_put has an index array for."""
    if function.startswith("index_put"):
        return updates + (shape[axis + 1 :] if function == "index_put" else ())
    return (*shape[:axis], *updates, *shape[axis + 1 :])


def random_call(rng, function=None, dtype=None, index_dtype=None, reduction=None, shapes=small_shapes, unique=False):
    function = str(function or rng.choice(FUNCTIONS))
    dtype = np.dtype(dtype or DTYPES[rng.integers(len(DTYPES) if rng.random() < 0.6 else len(FLOATS))])
    index_dtype = np.dtype(index_dtype or INTEGERS[rng.choice([2, 3, 3, rng.integers(8)])])
    mode = str(rng.choice(["raise", "raise", "clip", "wrap", "drop"]))
    shape, axis, updates = shapes(rng, function, mode)
    items, count = item_shape(function, shape, axis, updates), axis + 1

    def index(index_shape, bound):
        return random_view(rng, draw_indices(rng, index_shape, bound, index_dtype, mode != "raise"), broadcast=True)

    if function in ("gather", "scatter"):
        items = tuple(size - int(size > 1 and rng.random() < 0.2) for size in items)
        indices = [index(items, shape[axis])]
        if rng.random() < 0.25:  # as graph libraries pass it
            indices = [
                np.broadcast_to(indices[0][tuple(slice(None if a == axis else 1) for a in range(len(items)))], items)
            ]
    elif function == "index_put":
        indices = [index(updates if k == 0 or rng.random() < 0.7 else updates[1:], shape[k]) for k in range(count)]
    elif function == "index_put_flat":
        indices = [index(items, int(np.prod(shape)))]
    else:
        indices = [index(items[axis : axis + 1], shape[axis])]

    kind = rng.choice(["plain", "plain", "extreme", "zeros"])
    table = random_view(rng, values(rng, shape, dtype, kind))
    if function in ("index_select", "gather"):
        return Call(function, table, indices, axis=axis, mode=mode)
    reductions = ["none", "add"] + (list(UFUNCS)[: 4 if dtype in FLOATS else 7] if function == "scatter" else [])
    reduction = "add" if function == "index_add" else reduction or str(rng.choice(reductions))
    source_shape = [1 if rng.random() < 0.1 else size for size in items[rng.choice([0, 0, 0, 1, len(items)]) :]]
    kin = FLOATS if dtype in FLOATS else INTEGERS if dtype in INTEGERS else [dtype]
    source = values(rng, source_shape, kin[rng.integers(len(kin))] if rng.random() < 0.3 else dtype, kind)
    if reduction == "product" and dtype in FLOATS:
        source = np.asarray(1 + np.tanh(source.astype("f8")) / 64).astype(source.dtype)
    options = {"mode": mode, "deterministic": bool(rng.random() < 0.2)}
    call = Call(function, table, indices, random_view(rng, source, broadcast=True), axis, reduction, **options)
    return with_unique_indices(rng, call) if unique else call


def with_unique_indices(rng, call):
    """A scatter or index_add with new indices that do not repeat. Those for which there is no slot are dropped."""
    (index,), bound = call.indices, call.table.shape[call.axis]
    axis = call.axis if call.function == "scatter" else 0
    distinct = np.indices(index.shape)[axis] + (rng.integers(max(bound - index.shape[axis], 0) + 1))
    call.indices = (random_view(rng, rng.permuted(distinct, axis=axis)),)
    call.options |= {"unique_indices": True, "mode": "drop" if index.shape[axis] > bound else "raise"}
    return call
