"""Reading operator logs, and the cases that their calls become."""

from pathlib import Path

import pytest

from warpfold_bench import UsageError, make_sweep
from warpfold_bench.oplog.aten import NAMES
from warpfold_bench.oplog.coverage import Coverage, PassedOver
from warpfold_bench.workloads import all_ops

X, ROW, INDEX, IMAGE = "T([4, 6], f16)", "T([6], f16)", "T([3], i64)", "T([2, 4, 3, 3], f16, stride=(36, 1, 12, 4))"
CHANNELS, TARGET, LOSS = "T([4], f32)", "T([4], i64)", "T([], f16)"
LOG = f"Operator: aten.sum.SymInt\ncnt: 3, (({X}, [0], True), {{}})\n"


def log_of(*calls):
    """Each call is (operator, arguments), and perhaps keywords and a count."""
    lines = [
        f"Operator: aten.{operator}\ncnt: {count}, (({arguments},), {{{keywords}}})\n"
        for operator, arguments, keywords, count in ((*call, *("", 1)[len(call) - 2 :]) for call in calls)
    ]
    Path("ops.txt").write_text("".join(lines))
    return make_sweep("ops.txt")


def counts(sweep):
    return {case.label.replace(" drop", ""): case.calls for case in sweep.cases}


CALLS = {
    "sum float16 4x6 axes 0 strides:0,1": ("sum.SymInt", "T([4, 6], f16, stride=(0, 1)), [0], True"),
    "sum float16 4x6 axes 0,1 transposed": ("sum.default", "T([4, 6], f16, (1, 4))", "'dtype': torch.float32"),
    "mean float16 4x6 axes 0,1": ("mean.dim", f"{X}, []"),
    "any bool scalar axes none": ("any.dim", "T([], b8), -1"),
    "max float16 4x6 axes 0,1": ("max.default", X),
    "min+argmin float16 4x6 axes 1": ("min.dim", f"{X}, -1"),
    "min+max float16 4x6 axes 0": ("aminmax.default", X, "'dim': 0"),
    "var+mean float16 2x4x3x3 axes 1 channels-last": ("var_mean.correction", f"{IMAGE}, [1]", "'correction': 0"),
    "max_abs float16 4x6 axes 1": ("linalg_vector_norm.default", f"{X}, inf, [1]"),
    "vecdot float16 6 axes 0": ("dot.default", f"{ROW}, {ROW}"),
    "reduce_many float16 3x24 combine=false items=2x24+1x6": ("_foreach_norm.Scalar", f"[{X}, {ROW}, {X}], 2.0"),
    "topk float16 4x6 axes 1 k=2 largest=false": ("topk.default", f"{X}, 2, -1, False"),
    "index_select float16 4x6 axes 0 index 10": ("embedding.default", f"{X}, T([2, 5], i64), 0"),
    "index_add float16 9x6 axes 0 index 4": ("embedding_dense_backward.default", f"{X}, {TARGET}, 9, -1, False"),
    "index_select float16 4x6 axes 1 index 3": ("index.Tensor", f"{X}, [None, {INDEX}]"),
    "gather float16 4x6 axes 0 index 3x6 broadcast-index": ("gather.default", f"{X}, 0, T([3, 6], i64, (1, 0))"),
    "scatter_max float16 4x6 axes 1 index 4x2": ("scatter_reduce_.two", f"{X}, 1, T([4, 2], i64), {X}, 'amax'"),
    "index_put_add float16 4x6 axes 0,1 index 3": ("index_put.default", f"{X}, [{INDEX}, {INDEX}], T([3], f16), True"),
    "bag_mean float16 4x6 axes 0 index 12 length=4": (
        "_embedding_bag.default",
        f"{X}, T([12], i64), {INDEX}, False, 1",
    ),
    "segment_max float16 4x6 axes 1 length=3": (
        "segment_reduce.default",
        f"{X}, 'max'",
        f"'offsets': {INDEX}, 'axis': 1",
    ),
    "scatter_mean float16 6 axes 0 index 3": (
        "scatter_reduce.two",
        f"{ROW}, 0, {INDEX}, {ROW}, 'mean'",
        "'include_self': True",
    ),
    "softmax float16 4x6 axes 1 result_dtype=float32": ("_softmax.default", f"{X}, -1, True"),
    "softmax_gradient float16 4x6 axes 0 dy_strides=0+0 result_dtype=float32": (
        "_softmax_backward_data.default",
        "T([4, 6], f32, (0, 0)), T([4, 6], f32), 0, f16",
    ),
    "layer_norm float16 4x6 axes 1 bias=false": ("native_layer_norm.default", f"{X}, [6], {ROW}, None, 1e-05"),
    "rms_norm_gradient float16 4x6 axes 1 weight=none": (
        "_fused_rms_norm_backward.default",
        f"{X}, {X}, [6], T([4, 1], f32), {ROW}, [True, False]",
    ),
    "layer_norm float16 2x4x3x3 axes 0,2,3 channels-last weight=1 weight_dtype=float32": (
        "cudnn_batch_norm.default",
        f"{IMAGE}, {CHANNELS}, {CHANNELS}, {CHANNELS}, {CHANNELS}, True, 0.1, 1e-05",
    ),
    "fixed_norm float16 2x4x3x3 axes 0,2,3 channels-last weight_dtype=float32": (
        "native_batch_norm.default",
        f"{IMAGE}, {CHANNELS}, {CHANNELS}, {CHANNELS}, {CHANNELS}, False, 0.1, 1e-05",
    ),
    "fixed_norm_gradient float16 4x6 axes 0 affine=false": (
        "native_batch_norm_backward.default",
        f"{X}, {X}, {ROW}, {ROW}, {ROW}, None, None, False, 1e-05, [True, False, False]",
    ),
    "layer_norm float16 2x2x2x3x3 axes 2,3,4 strides:36,2,1,12,4 weight=1+2": (
        "native_group_norm.default",
        f"{IMAGE}, T([4], f16), T([4], f16), 2, 4, 9, 2, 1e-05",
    ),
}


def test_each_call_becomes_its_case_which_runs(measure):
    sweep = log_of(*CALLS.values())
    assert list(counts(sweep)) == list(CALLS)
    assert {(row.status, row.reason) for row in measure("warpfold", log="ops.txt")} == {("ok", None)}


def test_a_loss_takes_the_log_softmax_that_goes_with_it_and_no_other():
    loss, back = f"{X}, {TARGET}, None, 2, -100", f"{X}, {X}, 1, f16"
    sweep = log_of(
        ("_log_softmax.default", f"{X}, 0, False"),
        ("_log_softmax.default", f"{X}, -1, False", "", 5),
        ("nll_loss_forward.default", loss, "", 2),
        ("_log_softmax_backward_data.default", back),
        ("nll_loss_backward.default", f"{LOSS}, {loss}, {LOSS}", "", 3),
    )
    assert counts(sweep) == {
        "cross_entropy float16 4x6 axes 1 reduction=sum": 2,
        "cross_entropy_gradient float16 4x6 axes 1 reduction=sum": 1,
        "log_softmax float16 4x6 axes 0": 1,
        "log_softmax float16 4x6 axes 1": 3,
    }
    alone = PassedOver("nll_loss_backward", "no _log_softmax_backward_data of its shape goes with it", 2, 96)
    assert Coverage.of(sweep.keys["coverage"]) == Coverage(12, 12 * 48, [alone])


def test_calls_that_are_no_case_count_against_coverage_and_other_work_does_not():
    sweep = log_of(
        ("sum.default", X, "", 3),
        ("cumsum.default", f"{X}, 0", "", 2),
        ("index.Tensor", f"{X}, [T([4], b8)]"),
        ("sum.dim_IntList", f"{X}, [7]"),
        ("sum.default", "ST([4, 6], f16, torch.sparse_coo, True, 3)"),
        ("mm.default", f"{X}, {X}", "", 100),
        ("max.other", f"{X}, {X}", "'device': device(type='cuda', index=0), 'alpha': -1j"),
    )
    assert [(each.op, each.reason) for each in Coverage.of(sweep.keys["coverage"]).passed_over] == [
        ("cumsum", "no workload has it"),
        ("index", "its index is a mask"),
        ("sum", "its arguments are not understood (line 8)"),
        ("sum", "a tensor is sparse"),
    ]
    assert sweep.notes == ["3 of the log's 8 reducing and indexing calls can be run: 37.5% by bytes."]


def test_every_op_that_is_served_is_counted():
    assert {name for op in all_ops().values() for name in op.aten} <= NAMES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cnt: 1, ((open('made', 'w'),), {})", "is not a tensor, a dtype or a literal"),
        ("cnt: 1, ((T([9**9**9], f16),), {})", "is not a tensor, a dtype or a literal"),
        ("cnt: 1, ((T([4, 6], f16", "cannot be parsed"),
        ("cnt: 1, ((" + "-" * 50_000 + "1,), {})", "cannot be parsed"),
        ("cnt: 1, ((T([4, -6], f16),), {})", "whole numbers"),
        ("cnt: 1, ((T([4, 6], f16, stride=(1,)),), {})", "do not fit"),
        ("cnt: 1, ((T([4, 6]),), {})", r"T\(SHAPE, DTYPE\)"),
        ("cnt: 1, ((), {**x})", "is not a tensor"),
        ("cnt: 1, (T([4], f16), {})", "must be followed by a pair"),
        ("cnt: many, ((), {})", "expected"),
    ],
    ids=range(10),
)
def test_a_malformed_line_is_refused_by_its_number_and_never_run(line, message):
    Path("ops.txt").write_text(f"{LOG}\n{line}\n")
    with pytest.raises(UsageError, match=f"ops.txt, line 4: .*{message}"):
        make_sweep("ops.txt")
    assert not Path("made").exists()


def test_a_log_reads_alike_however_it_was_saved_and_logs_add_up():
    Path("A.TXT").write_bytes(b"\xef\xbb\xbf# a note\r\n" + (LOG + "\n  " + LOG).replace("\n", " \r\n").encode())
    assert counts(make_sweep("A.TXT")) == {"sum float16 4x6 axes 0": 6}
    assert counts(make_sweep("A.TXT", dtype="bf16")) == {"sum bfloat16 4x6 axes 0": 6}


def test_a_log_with_nothing_to_run_says_why():
    with pytest.raises(UsageError, match="can be run; cumsum: no workload has it"):
        log_of(("cumsum.default", f"{X}, 0"))
