"""How an array lies in memory: a named view of a row-major array, or `strides:4096,1`, counted in items."""

import math

Shape = tuple[int, ...]

VIEWS = {
    "contiguous": "row-major",
    "transposed": "column-major: `a.T`",
    "channels-last": "axis 1 is stored last",
    "sliced": "every second item of the last axis: `a[..., ::2]`",
    "offset": "rows that start one item in: `a[..., 1:]`",
    "reversed": "a negative stride: `a[::-1]`",
    "broadcast": "stride 0 on the first axis",
}
STRIDES_PREFIX = "strides:"


def explicit_strides(view: str) -> Shape | None:
    return tuple(map(int, view.removeprefix(STRIDES_PREFIX).split(","))) if view.startswith(STRIDES_PREFIX) else None


def storage_shape(shape: Shape, view: str) -> Shape:
    """Of the row-major array that the view is taken from."""
    if strides := explicit_strides(view):
        return (0 if 0 in shape else 1 + sum((n - 1) * abs(step) for n, step in zip(shape, strides, strict=True)),)
    match view:
        case "transposed":
            return shape[::-1]
        case "channels-last":
            return (shape[0], *shape[2:], shape[1])
        case "sliced":
            return (*shape[:-1], 2 * shape[-1])
        case "offset":
            return (*shape[:-1], shape[-1] + 1)
        case "broadcast":
            return (1, *shape[1:])
    return shape


def row_major_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense_strides(shape: Shape, like: Shape) -> Shape:
    """Without gaps, in the memory order of other strides. Axes that do not step keep their places."""
    stepping = [axis for axis, n in enumerate(shape) if n > 1 and like[axis]]
    by_stride = iter(sorted(stepping, key=lambda axis: -abs(like[axis])))
    order = [next(by_stride) if axis in stepping else axis for axis in range(len(shape))]
    strides = row_major_strides(tuple(shape[axis] for axis in order))
    return tuple(strides[order.index(axis)] for axis in range(len(shape)))


def view_with(shape: Shape, strides: Shape) -> str:
    """The view that has these strides, by its name if it has one, since every peer takes those."""
    named = {"contiguous": row_major_strides(shape), "transposed": row_major_strides(shape[::-1])[::-1]}
    if len(shape) > 2:
        first, *middle, last = row_major_strides(storage_shape(shape, "channels-last"))
        named["channels-last"] = (first, last, *middle)
    for name, steps in named.items():
        if 0 in shape or all(n == 1 or mine == theirs for n, mine, theirs in zip(shape, strides, steps, strict=True)):
            return name
    return STRIDES_PREFIX + ",".join(map(str, strides))


def why_no_view(shape: Shape, view: str) -> str | None:
    if not shape and view != "contiguous":
        return f"a scalar has no {view} view"
    if len(shape) == 1 and view == "channels-last":
        return "a channels-last view needs two axes or more"
    if (strides := explicit_strides(view)) and len(strides) != len(shape):
        return f"{view} does not fit a shape of rank {len(shape)}"
    return None


def overlaps_itself(shape: Shape, view: str) -> bool:
    """Whether two items may share an address, so that the view cannot be written to."""
    if not (strides := explicit_strides(view)):
        return view == "broadcast"
    reach = 0
    for step, extent in sorted((abs(step), n) for step, n in zip(strides, shape, strict=True) if n > 1):
        if step <= reach:
            return True
        reach += step * (extent - 1)
    return False
