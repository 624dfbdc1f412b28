"""Gathers and scatters that other libraries get wrong, and the functions' arguments."""

import numpy as np
import pytest
from arrays import BF16, FLOATS, INTEGERS

import warpfold as wf
from warpfold.families.indexing.family import INDEXING
from warpfold.families.indexing.numpy_cells import BLOCK_ITEMS
from warpfold.families.indexing.problem import Request
from warpfold.view import View


@pytest.mark.parametrize(("dtype", "count"), [("f2", 10_000), (BF16, 4096), ("f4", 2**24 + 2**20)])
def test_a_busy_cell_never_stalls(device, dtype, count):
    out = device.put(np.zeros(3, dtype))
    wf.index_add(out, device.put(np.broadcast_to(np.int8(1), count)), 1)
    assert device.get(out).astype("f8").tolist() == [0, count, 0]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_sum_is_rounded_once(device, deterministic):
    out = device.put(np.array([2.0**24, 3e38], "f4"))
    src = device.put(np.array([1, 1, 3e38, -3e38], "f4"))
    wf.index_add(out, device.put([0, 0, 1, 1]), src, deterministic=deterministic)
    assert device.get(out).tolist() == [2.0**24 + 2, np.float32(3e38)]


@pytest.mark.parametrize("count", [8, 1 << 16])
def test_a_product_keeps_its_range(device, count):
    out = device.put(np.array([1, 0, 1e-300, 3]))
    factors = np.tile([1e200, 1e200, 1e-200, 1e-200], count // 4) if count == 8 else np.repeat([4, 0.25], count // 2)
    wf.scatter(out, device.put(np.zeros(count, "i8")), device.put(factors), 0, reduction="product")
    wf.scatter(out, [1, 1, 2, 2], 1e200, 0, reduction="product")
    np.testing.assert_allclose(device.get(out), [1, 0, 1e100, 3], rtol=1e-14)


@pytest.mark.parametrize("slots", [3, 1 << 20])
def test_a_product_of_rows_keeps_its_range(cpu, slots):
    out, index = np.ones((slots, 2)), np.broadcast_to([[2]], (4, 2))
    wf.scatter(out, index, np.array([[1e200, 1e-200]] * 2 + [[1e-200, 1e200]] * 2), 0, reduction="product")
    np.testing.assert_allclose(out[:3], 1, rtol=1e-14)


def test_gathering_the_maxima_of_feature_maps(device):
    x = np.random.default_rng(0).standard_normal((2, 21, 128, 128), "f4")
    picked = wf.gather(device.put(x), device.put(x.argmax(1, keepdims=True)), 1)
    np.testing.assert_array_equal(device.get(picked), x.max(1, keepdims=True))


@pytest.mark.parametrize(
    ("reduction", "dtype", "start", "number", "count", "wanted"),
    [
        ("add", "f2", 0, 1e-8, 100_000, 0.001),
        ("add", "f2", 0, [1e5, 1.5 - 1e5], 2, 1.5),
        ("add", BF16, -512, 257, 2, 2),
        ("add", "f4", -(2.0**71), 2**70 + 2**40, 2, 2.0**41),
        ("product", "f2", 1, 1.0001, 10_000, 1.0001**10_000),
        ("max", "f2", 0, 1e10, 2, np.inf),
        ("none", BF16, 0, 2**24 + 2**16 + 1, 2, 2**24 + 2**17),
    ],
)
def test_python_numbers_are_combined_before_they_are_rounded(device, reduction, dtype, start, number, count, wanted):
    out = device.put(np.array([start], dtype))
    wf.scatter(out, device.put(np.zeros(count, "i8")), number, 0, reduction=reduction)
    assert device.get(out)[0] == np.dtype(dtype).type(wanted)


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(
    ("reduction", "start", "given", "wanted"),
    [
        ("max", np.uint8(0), np.array([5, -1]), 5),
        ("min", np.int32(100), np.array([7, 2**32 + 1]), 7),
        ("max", np.int64(0), np.array([1, 2**64 - 1], "u8"), 2**63 - 1),
        ("min", np.uint64(9), np.array([3, -1], "i1"), 0),
        ("min", np.int8(0), np.array([-129, 5], "i2"), -128),
    ],
)
def test_integers_saturate_in_min_and_max(device, as_list, reduction, start, given, wanted):
    src = given.tolist() if as_list else device.put(given)
    assert device.get(wf.scatter(device.put([start]), [0, 0], src, 0, reduction=reduction)).tolist() == [wanted]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_python_integers_of_any_size_saturate(cpu, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert wf.scatter(np.ones(2, dtype), [0, 1], [10**30, -(10**30)], 0, reduction="max").tolist() == [high, 1]
    assert wf.scatter(np.ones(1, dtype), [0], -(10**30), 0, reduction="min").tolist() == [low]


def test_a_list_may_span_all_of_uint64(device):
    out = wf.index_put(device.put(np.zeros(3, "u8")), [0, 1, 2], [2**63, 1, 2**64 - 1])
    assert device.get(out).tolist() == [2**63, 1, 2**64 - 1]
    assert device.get(wf.index_select(out, [2**63 + 2, 0], mode="wrap")).tolist() == [1, 2**63]


def test_a_list_of_tensors_is_refused(cpu):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="values: a list must hold numbers, not Tensor"):
        wf.index_put(torch.zeros(2), [0, 1], [torch.tensor(1.0), torch.tensor(2.0)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("reduction", "negatives"), [("min", range(1, 8)), ("max", [7]), ("add", [7])])
def test_zeros_of_both_signs(device, dtype, reduction, negatives):
    """Bit k of a row's number is the sign of its cell (k = 0) or of an update."""
    zeros = np.where(np.arange(8)[:, None] >> np.arange(3) & 1, -0.0, 0.0).astype(dtype)
    out, index, src = map(device.put, (zeros[:, :1], np.zeros((8, 2), "i8"), zeros[:, 1:]))
    wf.scatter(out, index, src, 1, reduction=reduction)
    assert np.flatnonzero(np.signbit(device.get(out).astype("f8"))).tolist() == list(negatives)


@pytest.mark.parametrize("slots", [10, 100 * BLOCK_ITEMS])
@pytest.mark.parametrize(("reduction", "dtype"), [("none", "f4"), ("add", "f4"), ("add", "f8"), ("max", "f4")])
def test_a_bad_index_in_the_last_block_stops_every_write(cpu, slots, reduction, dtype):
    out, index = np.zeros(slots, dtype), np.r_[np.arange(3 * BLOCK_ITEMS) % 10, slots]
    with pytest.raises(IndexError, match=rf"at index\[{3 * BLOCK_ITEMS}\]"):
        wf.scatter(out, index, 1.0, 0, reduction=reduction)
    result = np.zeros(index.shape, dtype)
    with pytest.raises(IndexError):
        wf.gather(out + 1, index, 0, out=result)
    assert not out.any() and not result.any()


def test_updates_whose_cell_numbers_leave_no_room_for_a_payload(cpu):
    """The table is a view with rows that are far apart, of which only the first exists. Any other array
    could lie between them, so this goes past the call path's test for overlap."""
    first_row = np.zeros(3, "f4")
    out = np.lib.stride_tricks.as_strided(first_row, (2, 3), (1 << 62, 4))
    arrays = (out, np.array([2, 1, 2, 0, 2]), np.arange(1.0, 6))
    views = tuple(View(array.shape, array.strides, array.dtype) for array in arrays)
    INDEXING.numpy_path(INDEXING.check(Request("index_put", None, "raise", reduction=True), views))(arrays, ())
    assert first_row.tolist() == [4, 2, 9]


def test_a_field_of_records_as_the_table(cpu):
    records = np.zeros((4, 3), [("flag", "u1"), ("value", "f4")])
    wf.index_add(records["value"], [1, 1, -1], 2.0)
    assert wf.gather(records["value"], [[1, 3, 0]], 0).tolist() == [[4, 2, 0]] and not records["flag"].any()


def test_the_last_of_many_duplicates_wins(device):
    out = device.put(np.zeros(2, "f4"))
    wf.scatter(out, device.put(np.zeros(2**20, "i8")), device.put(np.arange(2**20, dtype="f4")), 0)
    assert device.get(out).tolist() == [1048575, 0]


def test_the_last_of_a_few_duplicates_wins(device):
    out = wf.index_put(device.put(np.arange(1, 10)), device.put([0, 1, 1, 1, 2]), device.put(np.arange(11, 16)))
    assert device.get(out).tolist() == [11, 14, 15, 4, 5, 6, 7, 8, 9]


def test_last_is_in_row_major_order_whatever_the_strides(device):
    index, src = np.zeros((50, 40), "i8").T[::-1], np.arange(2000).reshape(50, 40).T[::-1]
    assert device.get(wf.index_put(device.put([0]), device.put(index), device.put(src))) == src[-1, -1]


def test_a_bad_index_is_named_and_the_next_call_works(device):
    x, out = device.put(np.arange(10.0)), device.put(np.full(2, 7.0))
    for given in (None, out):
        with pytest.raises(IndexError, match=r"index 11 is out of bounds for axis 0 with size 10 \(at index\[1\]\)"):
            wf.index_select(x, device.put([0, 11]), out=given)
    with pytest.raises(IndexError, match="index -11 "):
        wf.scatter(x, device.put([0, -11]), out, 0)
    assert device.get(out).tolist() == [7, 7]
    assert device.get(wf.index_select(x, device.put([0, -1]))).tolist() == [0, 9]


def test_each_index_array_has_its_own_bound(device):
    with pytest.raises(IndexError, match=r"index 3 .* axis 1 with size 3 \(at indices\[1\]\[0\]\)"):
        wf.index_put(device.put(np.zeros((9, 3))), (device.put([5]), device.put(np.array([3], "u1"))), 1.0)


@pytest.mark.parametrize(
    ("mode", "wanted"), [("clip", [14, 10, 14, 10, 14]), ("wrap", [14, 14, 10, 12, 12]), ("drop", [14, 0, 0, 0, 0])]
)
def test_modes_apply_after_counting_from_the_end(device, mode, wanted):
    index = device.put([-1, -6, 5, -(2**63), 2**63 - 1])
    assert device.get(wf.index_select(device.put(np.arange(10, 15)), index, mode=mode)).tolist() == wanted


def test_huge_indices_are_not_cut_short(device):
    x = device.put(np.arange(4))
    for index in (np.array([2**32 + 1]), np.array([2**64 - 1], "u8")):
        with pytest.raises(IndexError, match=str(index[0])):
            wf.index_select(x, device.put(index))


def test_scattering_an_array_into_itself(device):
    x = np.arange(8 * 17, dtype="f4").reshape(8, 17)
    out = device.put(x)
    wf.scatter(out, device.put(np.broadcast_to(np.arange(8)[::-1, None], x.shape)), out, 0)
    np.testing.assert_array_equal(device.get(out), x[::-1])


def test_an_array_may_be_its_own_index_and_result(device):
    order = np.random.default_rng(0).permutation(5000)
    x = device.put(order)
    assert wf.index_select(x, x, out=x) is x
    np.testing.assert_array_equal(device.get(x), order[order])
    wf.scatter(x, x, device.put(np.arange(5000)), 0)
    np.testing.assert_array_equal(device.get(x), np.argsort(order[order]))


def test_cells_that_no_index_names_keep_their_bits(device):
    bits = np.array([0x80000000, 0x7F800001, 0xFFC12345, 0], "u4")
    out = wf.index_add(device.put(bits.view("f4")), device.put([3]), 1.0)
    assert device.get(out).view("u4")[:3].tolist() == bits[:3].tolist()


def test_nan_propagates_through_min_and_max(device):
    for reduction, extreme in [("min", -5), (wf.ReductionOp.MAX, 3)]:
        out = device.put(np.array([0, np.nan, 0], "f4"))
        src = device.put(np.array([-1, np.nan, 1, 2, -5, 3], "f4"))
        wf.scatter(out, device.put([0, 0, 0, 1, 2, 2]), src, 0, reduction=reduction)
        np.testing.assert_array_equal(device.get(out), [np.nan, np.nan, extreme])


def test_empty_indices_and_tables(device):
    x, nothing = device.put(np.ones((3, 2), "f4")), device.put(np.zeros(0, "i8"))
    assert wf.index_select(x, nothing).shape == (0, 2)
    assert device.get(wf.index_add(x, nothing, 1.0)).sum() == 6
    empty, zero = device.put(np.zeros((0, 2), "f4")), device.put([0])
    assert device.get(wf.index_select(empty, zero, mode="drop")).tolist() == [[0, 0]]
    for mode in ("raise", "clip", "wrap"):
        with pytest.raises(IndexError):
            wf.index_select(empty, zero, mode=mode)
    with pytest.raises(IndexError, match="index 2 "):
        wf.index_select(empty, device.put([2]), axis=1)


def test_values_of_another_dtype_or_none(device):
    out = device.put(np.zeros(3, "f2"))
    wf.index_add(out, [0, 0], device.put(np.array([1e5, 1.5 - 1e5])))
    wf.index_put(out, [1], device.put(np.array([7], "i1")))
    wf.index_put(out, 2, np.float32(0.5))
    wf.index_put(out, [], 9)
    assert device.get(out).tolist() == [1.5, 7, 0.5]


def test_a_few_updates_into_a_huge_table(cpu, peak_memory):
    out = np.zeros(1 << 26, "f4")
    assert peak_memory(lambda: wf.index_add(out, np.array([5, 1 << 25, 5]), 1.0)) < 1 << 20
    assert (out[5], out[1 << 25]) == (2, 1)
    for descriptor in (wf.Scatter(0, "add"), wf.Scatter(0), wf.Scatter(0, "max")):
        for deterministic in (False, True):
            plan = wf.IndexingPlan(
                descriptor, (1 << 34,), "f4", (100,), "i8", device="h100", deterministic=deterministic
            )
            assert plan.workspace_size < 16 << 10
            assert all(launch.grid[0] < 4 for launch in plan._choice.program.launches)


X, INDEX = np.zeros((4, 5), "f4"), np.zeros((4, 5), "i8")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.index_select(X, [2, -1], wrap_negative_indices=False), IndexError, r"index -1 .*index\[1\]"),
        (lambda: wf.index_select(X, X[0]), TypeError, "index must have an integer dtype"),
        (lambda: wf.index_select(X, X[0] > 0), TypeError, "index must have an integer dtype"),
        (lambda: wf.index_select(X, [0], 2), np.exceptions.AxisError, "axis 2"),
        (lambda: wf.index_select(X, [0], mode="fill"), ValueError, "mode: 'fill'"),
        (lambda: wf.index_select(X, [0], out=X), ValueError, "out has shape"),
        (lambda: wf.gather(X, INDEX, 0, out=INDEX), TypeError, "out has dtype"),
        (lambda: wf.gather(X, INDEX[0], 0), ValueError, "as many axes"),
        (lambda: wf.gather(X[:3], INDEX, 1), ValueError, "larger than x"),
        (lambda: wf.scatter(X, INDEX, X[:, :2], 0), ValueError, "src of shape"),
        (lambda: wf.scatter(X, INDEX, None, 0), TypeError, "src must be"),
        (lambda: wf.scatter(INDEX, INDEX, X, 0), TypeError, "src of dtype float32"),
        (lambda: wf.scatter(INDEX, INDEX, 0.5, 0), TypeError, "src of dtype float64"),
        (lambda: wf.scatter(X, INDEX, X, 0, reduction="median"), ValueError, "reduction: 'median'"),
        (lambda: wf.scatter(X > 0, INDEX, True, 0, reduction="mean"), TypeError, "mean is not defined for bool"),
        (lambda: wf.scatter(X, INDEX, X, 0, reduction="xor"), TypeError, "bitwise"),
        (lambda: wf.scatter(np.broadcast_to(X, X.shape), INDEX, X, 0), ValueError, "out is read-only"),
        (lambda: wf.scatter([0.0], [0], 1.0, 0), TypeError, "out must be an array"),
        (lambda: wf.index_put(X, (INDEX,) * 3, 1), IndexError, "2 axes"),
        (lambda: wf.index_put(X, (INDEX, INDEX.T), 1), IndexError, "broadcast"),
        (lambda: wf.index_put(X, [INDEX, INDEX], 1), TypeError, "tuple"),
        (lambda: wf.index_put(INDEX.astype("i1"), [0], 300), OverflowError, "300"),
        (lambda: wf.index_add(INDEX[0], [0, 1], [2**63, 1]), OverflowError, f"src: the integer {2**63} "),
        (lambda: wf.index_select(X, [2**63, -1]), OverflowError, f"index: the integer {2**63} "),
        (lambda: wf.index_select(X, [0.0, 2**70]), TypeError, "index must have an integer dtype"),
        (lambda: wf.index_select(X, [0, np.ma.array(1, mask=True)]), TypeError, "index: .* not MaskedArray"),
        (lambda: wf.index_add(X, [0], [np.ma.array(X[0] + 1, mask=True)]), TypeError, "src: .* not MaskedArray"),
        (lambda: wf.index_add(X, [0], [[1, 2, 3, 4, np.ma.masked]]), TypeError, "src: .* not MaskedConstant"),
        (lambda: wf.index_add(X, [0], ["1"]), TypeError, "src: .* not str"),
    ],
)
def test_bad_arguments_are_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert not X.any() and not INDEX.any()


@pytest.mark.parametrize("dtype", ["i8", "i1", "u8"])
def test_a_late_bad_index_in_a_long_histogram(cpu, dtype):
    out, index = np.zeros(5, "f4"), np.zeros(2 * BLOCK_ITEMS, dtype)
    index[1:3] = (4, 4) if dtype == "u8" else (4, -1)
    assert wf.index_add(out, index, 1).tolist() == [index.size - 2, 0, 0, 0, 2]
    for bad in (5, np.iinfo(dtype).max, np.iinfo(dtype).min or 6):
        index[-1] = bad
        with pytest.raises(IndexError, match=rf"index {bad} is out of bounds .* \(at index\[{index.size - 1}\]\)"):
            wf.index_add(out, index, 1)
    assert out[0] == index.size - 2


@pytest.mark.parametrize(("reduction", "winner"), [("max", 0.0), ("min", -0.0)])
def test_signed_zeros_meet_across_blocks(cpu, reduction, winner):
    for place in (None, 0, -1):
        for lone in (0.0, -0.0):
            out, source = np.full(1, -lone, "f4"), np.full(2 * BLOCK_ITEMS, -lone, "f4")
            (out if place is None else source)[place or 0] = lone
            wf.scatter(out, np.zeros(source.size, "i8"), source, 0, reduction=reduction)
            assert np.signbit(out[0]) == np.signbit(winner)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("reduction", "ufunc", "small"), [("add", np.add, 0.4), ("prod", np.multiply, None)])
def test_a_few_busy_cells_among_lone_updates(cpu, dtype, reduction, ufunc, small):
    """One at a time, the busy cells' updates would be lost in a sum, and would overflow in a product."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    out, index = rng.uniform(1, 2, 100_000).astype(dtype), rng.permutation(100_000)[:1000]
    src = rng.uniform(1, 2, 1000).astype(dtype)
    wanted, busy, huge = out.copy(), index[:3].copy(), 2.0 ** (limits.maxexp - 2)
    wanted[index[30:]] = ufunc(out[index[30:]], src[30:])
    index[:30] = np.repeat(busy, 10)
    src[:30] = small * limits.eps if small else np.tile(np.repeat([huge, 1 / huge], 5), 3)
    wanted[busy] += 4 * limits.eps if small else 0
    np.testing.assert_array_equal(wf.scatter(out, index, src, 0, reduction=reduction), wanted, strict=True)


def test_a_float64_cell_that_is_named_seldom_but_often_does_not_stall(cpu):
    """Each of its updates is under half a unit of its value, and lies far from the next."""
    out, index = np.zeros(1 << 23), np.random.default_rng(0).integers(1, 1 << 23, 1 << 20)
    out[0], index[:: 1 << 12] = 2.0**60, 0
    assert wf.index_add(out, index, 1.0)[0] == 2.0**60 + 256


@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2]])
def test_sparse_float64_adds_meet_their_cell_once(cpu, mode, view):
    rng = np.random.default_rng(1)
    out = (rng.standard_normal(1 << 20) * 1e6)[view]
    index, values = rng.integers(-len(out), len(out), 100_000), rng.standard_normal(100_000)
    wanted = out + np.bincount(index % len(out), values, len(out))
    if mode == "drop":
        index, values = np.append(index, [len(out)] * 2), np.append(values, [1, 1])
    np.testing.assert_array_equal(wf.index_add(out, index, values, mode=mode), wanted)


def test_sparse_float64_adds_that_are_refused_or_dropped_change_nothing(cpu):
    out, index = np.ones(1 << 20), np.append(np.arange(100_000) // 2, 1 << 20)
    with pytest.raises(IndexError, match="1048576"):
        wf.index_add(out, index, 1.0)
    wf.index_add(out, index + (1 << 20), 1.0, mode="drop")
    assert (out == 1).all()


@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_an_index_that_is_broadcast_to_nothing_is_empty(device, mode):
    index = device.put(np.broadcast_to(np.array([[5, 6]]), (0, 2)))
    assert wf.gather(device.put(np.zeros((0, 0), "f4")), index, 1, mode=mode).shape == (0, 2)
