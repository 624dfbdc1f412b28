"""One reduction of each of many arrays, or of them all."""

import numpy as np
import pytest
from arrays import BF16, random_view, shape_of_about, values
from expected import assert_reduced
from test_instructions import last_positive

import warpfold as wf
from warpfold import call, program
from warpfold.blocks import BLOCK_ELEMENTS

OPS = ("norm2", "var", "argmax", "max", "sum")


def some_arrays(dtype, kind="plain"):
    rng = np.random.default_rng(0)
    shapes = [(), (1,), (40_001,), *(shape_of_about(rng, size) for size in [3, 30, 700, 9000] * 8)]
    return [random_view(rng, values(rng, shape, dtype, kind), broadcast=True) for shape in shapes]


def joined(arrays):
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize(("dtype", "limit"), [(BF16, program.NARROW_LIMIT), ("i1", 0)], ids=["bfloat16", "64-bit"])
def test_any_shapes_and_strides(device, monkeypatch, dtype, limit):
    monkeypatch.setattr(program, "NARROW_LIMIT", limit)
    for kind in ["plain", "ties", "extreme"]:
        arrays = some_arrays(dtype, kind)
        given = list(map(device.put, arrays))
        for op, each, whole in zip(OPS, wf.reduce_many(given, OPS), wf.reduce_many(given, OPS, True), strict=True):
            assert_reduced(op, joined(arrays), 0, device.get(whole))
            for i, array in enumerate(arrays):
                assert_reduced(op, array.ravel(), 0, device.get(each)[i, ...])
    call._calls.clear()


def test_mixed_dtypes_take_a_launch_each_and_one_more(device):
    arrays = [np.full(5000, 300, "f2"), np.full((3, 7), 2, BF16), np.ones(9, "f4"), np.full(11, 300, "f2")]
    given = list(map(device.put, arrays))
    norm = wf.reduce_many(given, "norm2", combine=True)
    assert (norm.dtype, device.get(norm)) == ("f4", pytest.approx((5011 * 300**2 + 93) ** 0.5))
    assert device.get(wf.reduce_many(given, "norm2")) == pytest.approx([300 * 5000**0.5, 84**0.5, 3, 300 * 11**0.5])
    assert len(wf.plan_of(wf.reduce_many, given, "norm2").on("h100").launches) == 4


def test_a_float32_norm_of_thousands_of_halves(device):
    memory = device.put(np.full(4100, 60000, "f2"))
    arrays = [memory[i : i + 100] for i in range(0, 4000, 2)]
    assert np.isinf(device.get(wf.reduce_many(arrays[:1], "norm2", True)))
    assert device.get(wf.reduce_many(arrays, "norm2", True, dtype="f4")) == pytest.approx(60000 * 200_000**0.5)
    assert len(wf.plan_of(wf.reduce_many, arrays, "norm2").on("h100").launches) == 2


def test_an_empty_array_has_nothing_to_reduce(device):
    empty, ops = device.put(np.zeros((3, 0), "f4")), ("sum", "max", "argmax", last_positive)
    results = wf.reduce_many([empty, device.put(np.array([1, -7], "f4"))], ops)
    np.testing.assert_array_equal(list(map(device.get, results)), [[0, -6], [np.nan, 1], [-1, 0], [-1, 0]])
    np.testing.assert_array_equal(list(map(device.get, wf.reduce_many([empty], ops, True))), [0, np.nan, -1, -1])


def test_out_may_be_strided_and_among_the_arrays(device):
    x = device.put(np.arange(12, dtype="f4").reshape(3, 4))
    plan = wf.plan_of(wf.reduce_many, [x[0], x[1], x[2]], "sum")
    plan.run([x[0], x[1], x[2]], out=x[::-1, 0])
    assert device.get(x)[:, 0].tolist() == [38, 22, 6]
    with pytest.raises(ValueError, match=r"arrays\[1\] has shape"):
        plan.run([x[0], x[1, :2], x[2]])


def test_the_numpy_path_joins_no_arrays(cpu, peak_memory):
    arrays = [values(np.random.default_rng(size), (size, 3), "f4").T for size in [BLOCK_ELEMENTS, 5, 70_000] * 4]
    for op in ("var", "argmin"):
        assert_reduced(op, joined(arrays), 0, wf.reduce_many(arrays, op, True))
    assert peak_memory(lambda: wf.reduce_many(arrays, "norm2", True)) < joined(arrays).nbytes / 4


def test_tensors_and_other_guests(cpu):
    torch = pytest.importorskip("torch")
    parameters = torch.nn.Linear(3, 2).parameters()
    with torch.no_grad():
        assert wf.reduce_many((p.fill_(2) for p in parameters), "sum").tolist() == [12, 4]
    assert wf.reduce_many([torch.ones(2), np.ones(3, "f4")], "sum", True) == torch.tensor(5.0)


def test_few_lists_are_remembered(cpu):
    call._calls.clear()
    for size in range(2 * call.MOST_LIST_CALLS):
        wf.reduce_many([np.ones(size)], "sum")
    assert len(call._calls) == call.MOST_LIST_CALLS


@pytest.mark.parametrize(
    ("arrays", "op", "error", "words"),
    [
        ([], "sum", ValueError, "arrays must hold"),
        (np.ones((2, 2)), "sum", TypeError, "arrays must be a list"),
        ([np.ones(2), None], "sum", TypeError, r"arrays\[1\] must be an array"),
        ([np.ones(2), np.array(["a"])], "sum", TypeError, r"arrays\[1\]: dtype"),
        ([np.ones(2, "c8")], "max", TypeError, "arrays: max is not defined for complex64"),
    ],
)
def test_bad_arguments_are_named(cpu, arrays, op, error, words):
    with pytest.raises(error, match=words):
        wf.reduce_many(arrays, op)
