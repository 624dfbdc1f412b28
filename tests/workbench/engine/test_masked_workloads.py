"""Masks, NaN, weights, complex and fp8 in the workbench: ours, the oracle and the peers agree."""

import pytest
from test_sweep_impls import failures

from warpfold_bench.workloads import many, masked, reductions

MAPPED = [op.name for op in (*masked.OPS, *many.OPS)]
EVERY_REDUCTION = [*reductions.REDUCTIONS, *MAPPED]
MASKS = "where=none,elements,reduced,kept"


@pytest.mark.parametrize(
    "dtype", ["float16", "float64", "int8", "uint64", "bool", "complex64", "complex128", "e4m3", "e5m2"]
)
def test_ours_is_right_on_every_kind_of_dtype(measure, dtype):
    rows = measure("warpfold", op=EVERY_REDUCTION, dtype=dtype, shape="40x3", axes=["0", "1"], param=MASKS)
    assert len(rows) > 80
    assert not failures(rows)
    assert {row.status for row in rows} == {"ok"}


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_product_may_overflow_in_either_part(measure, dtype):
    """Products of 1,500 values are near float32's limit, and those of 40,000 far past float64's."""
    import warpfold as wf

    keys = {"op": "prod", "dtype": dtype, "shape": ["2000x1500", "8x40000"], "axes": "1", "values": "normal"}
    assert [row.status for row in measure("warpfold", **keys)] == ["ok", "ok"]
    assert [row.status for row in measure(lambda x, axis: wf.prod(x, axis).conj(), **keys)] == ["wrong", "wrong"]


@pytest.mark.parametrize("peer", ["numpy", "torch", "jax"])
def test_the_peers_have_a_right_form_for_the_preset(measure, peer):
    pytest.importorskip(peer)
    layout = {"shape": "7x6x3", "axes": ["0,1" if peer == "jax" else "2"]}
    rows = [
        *measure(peer, op=["nanmean", "nanvar", "vecdot", "average"], dtype=["float32", "bfloat16"], **layout),
        *measure(peer, op=["mean", "nanargmax"], dtype="bfloat16", param="where=elements", **layout),
        *measure(peer, op="sum", dtype="complex64", **layout),
        *measure(peer, op="max_abs", dtype="e4m3", **layout),
        *measure(peer, op="reduce_many", dtype=["float32", "bfloat16"], shape="5x4", param="sizes=transformer"),
    ]
    assert [f"{row.case.label}: {row.reason}" for row in rows if row.status != "ok"] == []


def test_a_kernel_that_ignores_its_second_operand_is_wrong(measure):
    import warpfold as wf

    keys = {"shape": "64x500", "axes": "1", "dtype": ["float32", "bfloat16"]}
    rows = [
        *measure(lambda x, axis, where: wf.mean(x, axis), op="mean", param="where=reduced", **keys),
        *measure(lambda x, axis, weights: wf.mean(x, axis), op="average", **keys),
        *measure(lambda x, axis: wf.nansum(x, axis) / x.dtype.type(500), op="nanmean", **keys),
    ]
    assert [row.status for row in rows] == ["wrong"] * 6
