"""Indexing moves complex and fp8 values, and adds complex ones."""

import numpy as np
import pytest
from test_reduce_masked import FP8S, complex_values

import warpfold as wf

RNG = np.random.default_rng(0)
INDEX = RNG.integers(0, 30, (200, 6))


def variants_of(function, *arrays, **options):
    """One of each strategy."""
    plan = wf.plan_of(function, *arrays, **options)
    return [plan.pinned(variant) for variant in {one.split("-")[0]: one for one in plan.variants[::-1]}.values()]


@pytest.mark.parametrize("dtype", ["c8", "c16", FP8S[0]], ids=str)
def test_moves_keep_the_bits(device, dtype):
    x = RNG.integers(0, 256, (200, 6 * np.dtype(dtype).itemsize), "u1").view(dtype)
    table, index = device.put(x[:30]), device.put(INDEX)
    assert device.get(wf.index_select(table, index[:, 0])).tobytes() == x[INDEX[:, 0]].tobytes()
    for plan in variants_of(wf.gather, table, index, 0):
        assert device.get(plan.run(table, index)).tobytes() == np.take_along_axis(x, INDEX, 0).tobytes()
    wanted = x[:30].copy()
    np.put_along_axis(wanted, INDEX, x, 0)
    for plan in variants_of(wf.scatter, table, index, device.put(x), 0):
        assert device.get(plan.run(device.put(x[:30]), index, device.put(x))).tobytes() == wanted.tobytes()


@pytest.mark.parametrize(("dtype", "source"), [("c8", "c16"), ("c16", "f4")])
def test_complex_values_are_added(device, dtype, source):
    before, src = complex_values(RNG, (6, 30), dtype).T, complex_values(RNG, INDEX.shape, "c16")
    src = src if source == "c16" else src.real.astype(source)
    wanted, index = before.astype("c16"), device.put(INDEX)
    np.add.at(wanted, (INDEX, np.arange(6)), src)
    for plan in variants_of(wf.scatter, device.put(before), index, device.put(src), 0, reduction="add"):
        result = plan.run(device.put(before), index, device.put(src))
        np.testing.assert_allclose(device.get(result), wanted, 2 * np.finfo(dtype).eps, 1e-14)


def test_complex_values_are_added_to_a_reversed_table(device):
    table = device.put(np.zeros((3, 2), "c8"))
    wf.index_add(table[::-1, ::-1], [0, 0], [[1j, 2], [3, 4j]])
    assert device.get(table).tolist() == [[0, 0], [0, 0], [2 + 4j, 3 + 1j]]


def test_numbers_and_other_dtypes_as_values(device):
    z, small = device.put(np.ones((2, 2), "c8")), device.put(np.zeros(3, FP8S[0]))
    wf.index_put(z, [0, 0, 3], 1 + 2j, accumulate=True)
    wf.index_put(z, [1], device.put(np.array([5], "i4")))
    wf.scatter(z[1], [0, 0], [2j, 4j], 0, reduction="mean", include_self=False)
    assert device.get(z).tolist() == [[3 + 4j, 5], [3j, 2 + 2j]]
    wf.index_put(small, [0, 1, 2], [1.0625 + 1e-9, 464, 465])  # rounded once; and e4m3 has no infinity
    np.testing.assert_array_equal(device.get(small).astype("f4"), [1.125, 448, np.nan])


@pytest.mark.parametrize(
    ("table", "source", "reduction", "words"),
    [
        ("c8", "c8", "max", "reduction: max is not defined"),
        (FP8S[1], FP8S[1], "add", "reduction: sum is not defined"),
        ("f8", "c8", "add", "src of dtype complex64 cannot be written"),
        ("c8", "f4", "mean", "src must be complex"),
    ],
)
def test_what_has_no_meaning_is_refused(cpu, table, source, reduction, words):
    with pytest.raises(TypeError, match=words):
        wf.scatter(np.zeros(2, table), [0], np.zeros(1, source), 0, reduction=reduction)
