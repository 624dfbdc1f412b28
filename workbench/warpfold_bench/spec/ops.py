"""The ops that a sweep can name."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from warpfold_bench.spec.dtypes import is_float

Family = Literal["reduce", "trace", "reduce_to", "read", "write"]


@dataclass(frozen=True)
class Op:
    name: str
    family: Family
    function: str
    """The warpfold function that runs it."""
    folds: tuple[str, ...]
    """How values combine: a reduction's name or `FILE.py:NAME` for each result; none where values are only moved."""
    summary: str

    @property
    def is_indexing(self) -> bool:
        return self.family in ("read", "write")

    @property
    def is_along_axis(self) -> bool:
        """Whether the index has the table's rank, and an item for each value moved."""
        return self.function in ("gather", "scatter")


_REDUCTIONS = {
    "sum": "sum",
    "mean": "arithmetic mean",
    "prod": "product",
    "max": "largest value",
    "min": "smallest value",
    "max_abs": "largest magnitude",
    "var": "variance, with correction 1",
    "std": "standard deviation, with correction 1",
    "norm2": "Euclidean norm",
    "logsumexp": "log of the sum of exponentials",
    "argmax": "position of the first largest value",
    "argmin": "position of the first smallest value",
    "any": "whether any value is non-zero",
    "all": "whether every value is non-zero",
    "count_nonzero": "number of non-zero values",
    "bitwise_and": "AND of the bits",
    "bitwise_or": "OR of the bits",
    "bitwise_xor": "XOR of the bits",
}
_SCATTER_FOLDS = {
    "add": "sum",
    "min": "min",
    "max": "max",
    "prod": "prod",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
UFUNC_OF_FOLD = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}

OPS = {
    op.name: op
    for op in (
        *(Op(name, "reduce", name, (name,), summary) for name, summary in _REDUCTIONS.items()),
        Op("trace", "trace", "trace", ("sum",), "sum of the diagonal of the last two axes"),
        *(
            Op(f"reduce_to_{fold}", "reduce_to", "reduce_to", (fold,), f"{fold} down to a target shape")
            for fold in ("sum", "max", "min", "prod")
        ),
        Op("index_select", "read", "index_select", (), "pick slices along an axis"),
        Op("gather", "read", "gather", (), "pick items along an axis"),
        Op("scatter", "write", "scatter", (), "overwrite items along an axis"),
        *(
            Op(f"scatter_{name}", "write", "scatter", (fold,), f"scatter, combining by {fold}")
            for name, fold in _SCATTER_FOLDS.items()
        ),
        Op("index_add", "write", "index_add", ("sum",), "add slices along an axis"),
        Op("index_put", "write", "index_put", (), "overwrite at one index array a leading axis, or at flat positions"),
        Op("index_put_add", "write", "index_put", ("sum",), "index_put with accumulate=True"),
    )
}

OP_ALIASES = {
    "reduce_to": "reduce_to_sum",
    "product": "prod",
    "amax": "max",
    "amin": "min",
    "absmax": "max_abs",
    "variance": "var",
    "norm": "norm2",
    "lse": "logsumexp",
    "var_mean": "var+mean",
    "min_max": "min+max",
    "scatter_sum": "scatter_add",
}


@cache
def op_named(name: str) -> Op:
    """The op of a canonical name: one of `OPS`, a user's `FILE.py:NAME`, or reductions joined by `+`."""
    return OPS.get(name) or Op(name, "reduce", "reduce", tuple(name.split("+")), "one pass of `wf.reduce`")


def is_user_fold(fold: str) -> bool:
    return ":" in fold


def result_dtype(fold: str, dtype: str) -> str:
    """The dtype that a reduction must give. A user's instruction is taken to keep its input's."""
    if fold in ("argmax", "argmin", "count_nonzero"):
        return "int64"
    if fold in ("any", "all"):
        return "bool"
    if is_float(dtype):
        return dtype
    if fold in ("sum", "prod"):
        return "uint64" if dtype.startswith("uint") else "int64"
    if fold in ("mean", "var", "std", "norm2", "logsumexp"):
        return "float64"
    return f"u{dtype}" if fold == "max_abs" and dtype.startswith("int") else dtype
