import numpy as np
import pytest
from arrays import DTYPES, FLOATS, values

import warpfold as wf

Op = wf.ReductionOp


def test_values_are_the_stable_op_codes():
    names = "SUM MEAN MAX MIN PROD VAR STD NORM2 ARGMAX ARGMIN ANY ALL LOGSUMEXP TRACE COUNT_NONZERO"
    assert [(kind.name, kind.value) for kind in wf.ReduceKind] == [(n, v) for v, n in enumerate(names.split())]
    assert {op.name: op.value for op in wf.ReduceToOp} == {"SUM": 0, "MAX": 2, "MIN": 3, "PROD": 4}
    codes = {name: wf.ReducePlan(name, (2, 2), "i4", device="cpu").sku.op_code for name in wf.OP_NAMES}
    others = {"max_abs": 15, "bitwise_and": 16, "bitwise_or": 17, "bitwise_xor": 18}
    assert codes == {kind.name.lower(): kind.value for kind in wf.ReduceKind} | others
    assert wf.ReduceToPlan(wf.ReduceToOp.PROD, (2, 2), "i4", (2,), device="cpu").sku.op_code == 4


def test_families_never_compare_equal():
    assert len({wf.ReduceKind.SUM, wf.ReduceToOp.SUM, Op.SUM, wf.ScatterReduction.NONE, 0}) == 5


def test_spellings():
    assert [str(op) for op in Op] == ["sum", "min", "max", "and", "or", "xor", "product"]
    assert [op.c_operator for op in Op] == ["+", "min", "max", "&", "|", "^", "*"]
    atomics = ["atomicAdd", "atomicMin", "atomicMax", "atomicAnd", "atomicOr", "atomicXor"]
    assert [op.atomic_name for op in Op] == [*atomics, "atomicMul"]
    assert [op.wgsl_atomic_name for op in Op] == [*atomics, None]
    assert all(op.is_commutative and op.is_associative for op in Op)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_identities_change_nothing(dtype):
    x = values(np.random.default_rng(0), 200, dtype, "extreme")
    for op in Op:
        if op.is_bitwise and dtype in FLOATS:
            with pytest.raises(TypeError, match="bitwise"):
                op.identity(dtype)
            continue
        assert op.identity(dtype).dtype == dtype
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(op.ufunc(x, op.identity(dtype)).astype("f8"), x.astype("f8"))
