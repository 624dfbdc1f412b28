from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from warpfold_bench import UsageError, make_sweep
from warpfold_bench.devices import open_device
from warpfold_bench.spec.views import VIEWS
from warpfold_bench.workloads.lookup import op_of


def operands(seed=0, **keys):
    (case,) = make_sweep(**keys).cases
    return SimpleNamespace(**op_of(case).make(case, open_device("cpu"), seed).viewed(np))


@pytest.mark.parametrize(
    ("view", "strides", "offset"),
    [
        ("contiguous", (12, 4, 1), 0),
        ("transposed", (1, 2, 6), 0),
        ("channels-last", (12, 1, 3), 0),
        ("sliced", (24, 8, 2), 0),
        ("offset", (15, 5, 1), 1),
        ("reversed", (-12, 4, 1), 12),
        ("broadcast", (0, 4, 1), 0),
        ("strides:40,0,-3", (40, 0, -3), 9),
    ],
)
def test_views_and_the_plans_idea_of_them(view, strides, offset):
    keys = {"shape": "2x3x4", "dtype": "int8", "view": view}
    x = operands(**keys).x
    assert (x.shape, x.strides) == ((2, 3, 4), strides)
    (case,) = make_sweep(**keys).cases
    assert op_of(case).operands(case)["x"].placement() == (strides, offset)


def test_values_follow_the_seed():
    assert (operands(shape=9).x == operands(shape=9).x).all()
    assert (operands(shape=9).x != operands(shape=9, seed=1).x).all()


def test_value_draws():
    def draw(values, **keys):
        return operands(shape="200x500", axes=1, values=values, **keys).x

    assert abs(draw("normal").mean()) < 0.02 < 0.98 < draw("normal", dtype="bf16").astype(float).std() < 1.02
    assert draw("large-mean").mean() > 500 * draw("large-mean").std()
    assert 40 < np.isfinite(draw("nan-inf")).all(axis=1).sum() < 160
    assert set(draw("ties").flat) == {-1, 0, 1, 2}
    assert np.abs(draw("near-one").prod(axis=1)).min() > 1e-2
    assert 40 < draw("sparse", op="any").any(axis=1).sum() < 160
    assert not draw("undecided", op="any").any()
    assert draw("undecided", op="all").all()
    assert len(set(np.bitwise_and.reduce(draw("sparse", op="bitwise_and"), axis=1))) > 150


def test_index_draws():
    def draw(name, **keys):
        return operands(op="gather", shape="4x1000", axes=1, draw=name, **keys).index

    assert 550 < len(set(draw("uniform")[0])) < 700
    assert np.bincount(draw("zipf").ravel()).max() > 300
    assert (np.diff(draw("sorted")) >= 0).all()
    assert set(((draw("local") - np.arange(1000)) % 1000).flat) == set(range(64))
    assert (np.sort(draw("permutation")) == np.arange(1000)).all()
    assert len(set(draw("same").flat)) == 1
    assert draw("stray", mode="drop").min() < -1000 < 1000 < draw("stray", mode="drop").max()
    assert draw("uniform", index_dtype="int8").min() == 0
    assert draw("uniform", index_view="broadcast").strides[0] == 0


def test_a_file_keeps_its_own_layout_unless_a_view_is_named():
    np.save("x.npy", np.asfortranarray(np.ones((3, 4), "float32")))
    assert operands(values="x.npy").x.strides == (4, 12)
    (case,) = make_sweep(values="x.npy", view="contiguous").cases
    assert make_sweep(case).cases == (case,)
    assert case.flags[-2:] == ["--view", "contiguous"] and "contiguous" not in case.label


@pytest.mark.parametrize(
    ("arrange", "view"),
    [
        (lambda x: x, "contiguous"),
        (lambda x: x.movedim(-1, 1), "channels-last"),
        (lambda x: x[:, ::2], "strides:12,8,1"),
    ],
)
def test_a_saved_tensor_keeps_its_dtype_and_strides(arrange, view):
    torch = pytest.importorskip("torch")
    tensor = arrange(torch.arange(24.0, dtype=torch.bfloat16).reshape(2, 3, 4).requires_grad_())
    torch.save(tensor, "x.pt")
    assert [(case.dtype, case.view) for case in make_sweep(values="x.pt").cases] == [("bfloat16", view)]
    assert operands(values="x.pt").x.tolist() == tensor.tolist()


class Tripwire:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(("content", "message"), [(Tripwire(), "more than tensors"), ({"w": 1}, "holds a dict")])
def test_a_pt_file_of_other_things_is_refused_and_not_run(content, message):
    pytest.importorskip("torch").save(content, "x.pt")
    with pytest.raises(UsageError, match=message):
        make_sweep(values="x.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize("view", [view for view in VIEWS if view != "broadcast"])
@pytest.mark.parametrize("dtype", [">f4", ml_dtypes.bfloat16])
def test_a_file_is_what_the_op_sees_under_any_view(view, dtype):
    data = np.asfortranarray(np.arange(12).reshape(3, 4).astype(dtype))
    np.save("x.npy", data)
    assert operands(values="x.npy", view=view).x.tolist() == data.tolist()
    assert operands(values="x.npy", view=view, dtype="int8", shape="2x6").x.tolist() == data.reshape(2, 6).tolist()
