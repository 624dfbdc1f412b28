"""softmax, the norms and the loss, forward and back, on layouts that reach every way of sharing a set."""

import normalised
import numpy as np
import pytest
from arrays import BF16, FLOATS, random_view, values
from normalised import assert_close, wide

import warpfold as wf
from warpfold import call, program
from warpfold.families.maps import geometry, policy
from warpfold.families.maps.cross_entropy import CROSS_ENTROPY
from warpfold.families.maps.norms import NORM, NORM_GRADIENT
from warpfold.plan import Plan
from warpfold.view import View

FUNCTIONS = ["softmax", "log_softmax", "layer_norm", "rms_norm", "cross_entropy"]


@pytest.fixture
def as_if_large(monkeypatch):
    """Inputs that the emulator runs quickly get the kernels of large ones."""
    monkeypatch.setattr(policy, "STAGED_FROM_BYTES", 0)
    monkeypatch.setattr(policy, "PEELED_APART_FROM_BYTES", 0)
    monkeypatch.setattr(geometry, "_with_short_batches", lambda start, spec: start)
    monkeypatch.setattr(call, "_calls", {})


def check(device, function, x, axis, rng, backward=True, **options):
    given = {name: device.put(one) if isinstance(one, np.ndarray) else one for name, one in options.items()}
    wanted, pull = getattr(normalised, function)(x, axis=axis, **options)
    if not backward:
        return assert_close(device.get(getattr(wf, function)(device.put(x), axis=axis, **given)), wanted)
    y, pullback = wf.vjp(getattr(wf, function), device.put(x), axis=axis, **given)
    assert_close(device.get(y), wanted, np.abs(np.nan_to_num(wanted)).max(initial=0) + (function != "softmax"))
    dy = values(rng, y.shape, y.dtype)
    gradients, wanted = pullback(device.put(dy)), pull(wide(dy))
    assert gradients.keys() == wanted.keys()
    for name, gradient in gradients.items():
        assert gradient.dtype == options.get(name, x).dtype
        terms = x.size / max(gradient.size, 1)  # that were added, each of about the size of dy
        scale = np.abs(np.nan_to_num(wanted[name])).max(initial=0) + 4 * terms**0.5 / min(
            np.std(wide(x), axis).min(initial=1) + 3e-3, 1
        )
        assert_close(device.get(gradient), wanted[name], scale, x.dtype if "softmax" in function else None)
    return None


def random_call(rng, size):
    function, dtype, rank = rng.choice(FUNCTIONS), FLOATS[rng.integers(4)], rng.integers(1, 5)
    shape = [int(extent) for extent in np.ceil(size ** rng.dirichlet(np.ones(rank)))]
    shape = tuple(1 if rng.random() < 0.1 else -(-n // 4) * 4 if rng.random() < 0.5 else n for n in shape)
    x, axis = (
        random_view(rng, values(rng, shape, dtype), broadcast=True),
        tuple(np.flatnonzero(rng.random(rank) < 0.5).tolist()),
    )
    options = {}
    if function == "cross_entropy":
        axis = int(rng.integers(rank))
        target = np.asarray(rng.integers(0, shape[axis], shape[:axis] + shape[axis + 1 :]))
        target = random_view(
            rng, np.where(rng.random(target.shape) < 0.1, -100, target).astype(rng.choice(["i4", "i8"]))
        )
        options = {
            "target": target,
            "label_smoothing": rng.choice([0, 0.2]),
            "reduction": str(rng.choice(["mean", "sum", "none"])),
        }
    for name in ("weight", "bias")[: {"layer_norm": 2, "rms_norm": 1}.get(function, 0)]:
        if rng.random() < 0.8:
            kind = rng.integers(3)
            varies = [[a in axis, a not in axis, rng.random() < 0.5][kind] for a in range(rank)]
            options[name] = random_view(
                rng,
                values(
                    rng, tuple(np.where(varies, shape, 1)), [dtype, "f4" if dtype != "f8" else dtype][rng.integers(2)]
                ),
            )
    return function, x, axis, options


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_calls_on_the_numpy_path(cpu):
    rng = np.random.default_rng(0)
    for size in [300] * 150 + [200_000] * 15:
        function, x, axis, options = random_call(rng, size)
        check(cpu, function, x, axis, rng, **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(8))
def test_random_calls(kernel_device, as_if_large, seed):
    rng = np.random.default_rng(seed)
    function, x, axis, options = random_call(rng, [3000, 60_000][seed % 2])
    check(kernel_device, function, x, axis, rng, **options)


# The shape, the axes, the weight's shape, and words from the plan's reasons.
LAYOUTS = {
    "short rows in turns": ((1_100_000 // 4, 4), 1, (4,), "1 lanes share a set"),
    "rows across warps": ((9, 3000), 1, (3000,), "stay in registers"),
    "peeled rows": ((70, 1001), 1, (1001,), "heads and tails"),
    "staged rows": ((700, 21), 1, (21,), "pass through shared memory"),
    "staged rows of vectors": ((700, 10), 1, (10,), "in loads of 8 bytes"),
    "staged slabs": ((90, 16, 3), 1, (16, 1), "pass through shared memory"),
    "joined rows": ((160_000, 3), 0, (3,), "share 4 neighbouring sets"),
    "long rows": ((140, 30_000), 1, (30_000,), "in shared memory"),
    "split rows": ((2, 700_001), 1, (2, 1), "blocks share each"),
    "columns": ((5, 21, 64), 1, (21, 1), "neighbouring sets"),
    "narrow columns": ((300, 221, 2), 1, (221, 1), "64 lanes share 2 neighbouring sets"),
    "split columns": ((40_000, 8), 0, (8,), "blocks share each"),
    "batch norm": ((6, 5, 7, 7), (0, 2, 3), (5, 1, 1), "share a set"),
    "group norm, channels last": ((2, 600, 4, 6), (1, 3), (4, 6), "blocks share each"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_to_share_a_set(kernel_device, as_if_large, layout):
    (shape, axis, weight_shape, words), rng = LAYOUTS[layout], np.random.default_rng(0)
    x, weight, bias = (values(rng, one, "f4") for one in (shape, weight_shape, weight_shape))
    assert words in wf.plan_of(wf.layer_norm, x, axis, weight=weight).on("h100").explain()
    check(kernel_device, "layer_norm", x, axis, rng, weight=weight, bias=bias)


@pytest.mark.parametrize(
    ("shape", "dtype", "traversal"),
    [((11392, 1177), "f4", "split"), ((1024, 8191), BF16, "split"), ((1024, 8191), "f4", "held")],
)
def test_odd_columns_are_split_if_they_are_few_or_narrow(shape, dtype, traversal):
    assert wf.plan_of(wf.softmax, np.empty(shape, dtype), 0).on("h100").variant.startswith(traversal)


@pytest.mark.parametrize(
    ("function", "shape", "axis", "dtype"),
    [("layer_norm", (2, 72, 12), 1, "f4"), ("layer_norm", (2, 12, 72), 2, BF16), ("softmax", (1, 8, 40_000), 2, "f4")],
)
def test_a_gradient_that_lies_across_x(kernel_device, function, shape, axis, dtype):
    rng = np.random.default_rng(0)
    x = values(rng, shape, dtype).swapaxes(1, 2).copy().swapaxes(1, 2)[:, :, ::-1]
    options = {"weight": values(rng, (72, 1)[: 3 - axis], dtype)} if function == "layer_norm" else {}
    check(kernel_device, function, x, axis, rng, **options)
    _, pullback = wf.vjp(getattr(wf, function), x, axis=axis, **options)
    (step,) = wf.steps_of(pullback, np.ones(shape, dtype))
    assert "share 4 neighbouring sets" in step.plan.on("h100").explain()


VIEWS = {
    "gaps": np.s_[..., 1:],
    "every second": np.s_[..., ::2],
    "backwards": np.s_[:, ::-1, ::-1],
    "runs": np.s_[::-1, 3:],
}


@pytest.mark.parametrize(("function", "axis", "shape"), [("softmax", 2, (3, 301, 14)), ("rms_norm", 2, (3, 61, 9, 6))])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_staged_with_their_gaps(kernel_device, as_if_large, function, axis, shape, view):
    rng = np.random.default_rng(0)
    x = values(rng, shape, "f2")[VIEWS[view]]
    assert wf.plan_of(getattr(wf, function), x, axis).on("h100").variant.startswith("staged")
    check(kernel_device, function, x, axis, rng)


def test_gaps_in_a_result_are_not_written(kernel_device, as_if_large):
    x = values(np.random.default_rng(0), (400, 7), "f4")
    whole = kernel_device.put(np.full((400, 8), 5, "f4"))
    wf.softmax(kernel_device.put(x), out=whole[:, 1:])
    assert_close(kernel_device.get(whole), np.insert(normalised.softmax(x, 1)[0], 0, 5, axis=1))


def test_odd_images_are_peeled_one_by_one(kernel_device, as_if_large):
    rng = np.random.default_rng(0)
    x, weight = values(rng, (5, 3, 17, 17), "f2"), values(rng, (3, 1, 1), "f4")
    assert "heads and tails" in wf.plan_of(wf.layer_norm, x, (0, 2, 3), weight=weight).on("h100").explain()
    check(kernel_device, "layer_norm", x, (0, 2, 3), rng, weight=weight, bias=weight)


@pytest.mark.parametrize(
    ("shape", "given"),
    [
        ((4096, 3), (3,)),
        ((2, 5, 3, 3), (5, 1, 1)),
        ((2, 3, 17, 17), (3, 1, 1)),
        ((50, 8), (50, 8)),
        ((40, 5, 49), (5, 1)),
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_given_statistics_reach_their_elements_however_those_are_divided(request, device, shape, given, is_large):
    if is_large:
        request.getfixturevalue("as_if_large")
    rng = np.random.default_rng(0)
    x, dy = (values(rng, shape, "f2") for _ in range(2))
    mean, variance, weight, bias = (np.abs(values(rng, given, "f4")) + 1 for _ in range(4))
    arrays = map(device.put, (x, mean, variance))
    y, pullback = wf.vjp(wf.fixed_norm, *arrays, weight=device.put(weight), bias=device.put(bias), eps=0)
    normal = (wide(x) - mean) / np.sqrt(wide(variance))
    assert_close(device.get(y), normal * weight + bias, 10)
    gradients = pullback(device.put(dy))
    assert_close(device.get(gradients["x"]), wide(dy) * weight / np.sqrt(wide(variance)))
    assert_close(device.get(gradients["weight"]), normalised.summed_to(dy * normal, given), x.size)


@pytest.mark.parametrize("images", [1, 512])
def test_only_a_small_map_gives_each_thread_one_vector(images):
    x, given = np.empty((images, 512, 7, 7), "f4"), np.empty((512, 1, 1), "f4")
    (launch,) = wf.plan_of(wf.fixed_norm, x, given, given).on("h100").launches
    assert (launch.grid[0] * launch.threads * 4 >= x.size) == (images == 1)


def test_blocks_share_a_long_set_that_is_broadcast(kernel_device):
    x, target = np.broadcast_to(np.float32(3), (1, 400_000)), np.array([7])
    assert "blocks share each" in wf.plan_of(wf.cross_entropy, x, target).on("h100").explain()
    loss = wf.cross_entropy(kernel_device.put(x), kernel_device.put(target))
    assert kernel_device.get(loss) == pytest.approx(np.log(x.size), rel=1e-6)


@pytest.mark.parametrize("variant", ["held-l32", "held-v1-l256", "split-s3"])
def test_sets_that_are_read_again_can_be_written_in_place(kernel_device, variant):
    x = values(np.random.default_rng(0), (2, 150_001), BF16)
    array = kernel_device.put(x)
    plan = wf.plan_of(wf.softmax, array).pinned(variant)
    assert "read again" in plan.explain() or "second launch" in plan.explain()
    assert plan.run(array, out=array) is array
    assert_close(kernel_device.get(array), normalised.softmax(x, 1)[0])


def test_64_bit_offsets(kernel_device, monkeypatch):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    monkeypatch.setattr(call, "_calls", {})
    rng = np.random.default_rng(0)
    x, target = values(rng, (50, 1003), "f2"), rng.integers(0, 1003, 50)
    assert "using Index = u64" in wf.plan_of(wf.cross_entropy, x, target).on("h100").source
    check(kernel_device, "cross_entropy", x, 1, rng, target=target)


def test_a_result_keeps_the_memory_order(device):
    x = device.put(np.zeros((2, 5, 7, 4), "f4").transpose(0, 3, 1, 2))
    assert wf.softmax(x, 1).strides == x.strides


def test_the_numpy_path_takes_bounded_memory(cpu, peak_memory):
    x = np.ones((2048, 4096), "f2")
    assert peak_memory(lambda: wf.softmax(x, None, out=x)) < x.nbytes / 4
    assert peak_memory(lambda: wf.layer_norm(x, 0, out=x)) < x.nbytes / 4


def test_every_layout_has_a_plan_within_the_limits():
    rng = np.random.default_rng(0)
    for _ in range(300):
        rank, dtype = rng.integers(1, 5), FLOATS[rng.integers(4)]
        shape = tuple(int(n) for n in np.ceil(2 ** (rng.uniform(4, 31) * rng.dirichlet(np.ones(rank)))))
        shape = tuple(-(-n // 8) * 8 if rng.random() < 0.5 else n for n in shape)
        axes, x = (
            tuple(np.flatnonzero(rng.random(rank) < 0.5).tolist()),
            View.dense(shape, dtype, rng.permutation(rank)),
        )
        weight = View.dense(tuple(np.where(rng.random(rank) < 0.5, shape, 1).tolist()), dtype)
        gpu, statistic = (
            str(rng.choice(["h100", "t4"])),
            Plan(NORM, ("layer_norm", axes, 0, None, True), (x, None, None))._outputs[1],
        )
        forward = Plan(NORM, ("layer_norm", axes, 0), (x, weight, weight), gpu)
        backward = Plan(
            NORM_GRADIENT, ("layer_norm", axes, ("x", "weight", "bias")), (x, weight, weight, x, *[statistic] * 4), gpu
        )
        loss = Plan(CROSS_ENTROPY, (-1, -100, 0, "mean", "drop"), (x, View.dense(shape[:-1], np.dtype("i8"))), gpu)
        for plan in (forward, loss):
            assert plan.workspace_size <= max(8 << 20, x.size * dtype.itemsize // 100), plan.explain()
        for launch in (*forward.launches, *backward.launches, *loss.launches):
            assert launch.threads in range(32, 1025, 32) and launch.shared_bytes < wf.ARCHITECTURES[gpu].shared_bytes


@pytest.mark.parametrize("function", ["layer_norm", "rms_norm"])
def test_a_weights_gradient_shares_the_statistics_among_channels(kernel_device, as_if_large, monkeypatch, function):
    monkeypatch.setattr(policy, "COMMON_BYTES_IN_L1", 0)
    monkeypatch.setattr(policy, "MOST_SUM_THREADS", 32)
    rng = np.random.default_rng(0)
    x, weight = values(rng, (3, 203, 520), "f2"), values(rng, (203, 1), "f2")
    _, pullback = wf.vjp(getattr(wf, function), kernel_device.put(x), 1, weight=kernel_device.put(weight))
    (step,) = wf.steps_of(pullback, kernel_device.put(x))
    summing = next(launch for launch in step.plan.launches if "_sums" in launch.kernel.name)
    assert f"LOG2_SLOTS = {policy.SHARING_SETS.bit_length() - 1};" in summing.kernel.outline
    check(kernel_device, function, x, 1, rng, weight=weight)
