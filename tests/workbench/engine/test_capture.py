"""Recording PyTorch's calls."""

import importlib.resources
import runpy
from pathlib import Path

import pytest

import warpfold_bench
from warpfold_bench import UsageError, make_sweep
from warpfold_bench.oplog.aten import reduces_or_indexes

torch = pytest.importorskip("torch")
F = torch.nn.functional


def counts(path="ops.txt"):
    return {case.label: case.calls for case in make_sweep(path).cases}


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_calls_are_recorded_forward_and_backward_with_strides_and_counts(device):
    with torch.device(device):
        x, target = torch.ones(6, 4).t().requires_grad_(), torch.zeros(4, dtype=torch.int64)
        with warpfold_bench.capture("ops.txt"):
            for _ in range(2):
                F.cross_entropy(x * x.amax(0).detach(), target).backward()
    assert counts() == {
        "cross_entropy float32 4x6 axes 1 transposed drop": 2,
        "cross_entropy_gradient float32 4x6 axes 1 drop": 2,
        "max float32 4x6 axes 0 transposed": 2,
    }


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_ops_that_a_gpu_fuses_are_recorded_as_it_runs_them(device, checkpointed):
    def block(x):
        x = F.rms_norm(x, [8], weight)
        return F.scaled_dot_product_attention(x, x, x).softmax(0)

    def gradients():
        y = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False) if checkpointed else block(x)
        return torch.autograd.grad(y, (x, weight), torch.ones_like(y) * x.detach())

    x, weight = (torch.rand(shape, device=device, requires_grad=True) for shape in ((2, 3, 8), 8))
    with warpfold_bench.capture("ops.txt"):
        within = gradients()
    assert counts() == {
        "rms_norm float32 2x3x8 axes 2": 1 + checkpointed,
        "rms_norm_gradient float32 2x3x8 axes 2": 1,
        "softmax float32 2x3x8 axes 0": 1 + checkpointed,
        "softmax_gradient float32 2x3x8 axes 0": 1,
    }
    torch.testing.assert_close(within, gradients(), rtol=0, atol=0)


def test_a_meta_network_stays_channels_last_as_a_real_one_does():
    logs = []
    for device in ("cpu", "meta"):
        with torch.device(device), warpfold_bench.capture("ops.txt"):
            model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Conv2d(4, 4, 3))
            model(torch.ones(2, 3, 8, 8).to(memory_format=torch.channels_last)).backward(torch.ones(2, 4, 4, 4))
        logs.append(counts())
    assert logs[0] == logs[1] and all("channels-last" in label for label in logs[1])


def test_a_compiled_model_is_recorded_as_it_runs_eagerly():
    with warpfold_bench.capture("ops.txt"):
        torch.compile(lambda x: x.sum(0), fullgraph=True, backend="eager")(torch.ones(2, 3))
    assert counts() == {"sum float32 2x3 axes 0": 1}


def test_inference_mode_records_the_same_calls():
    x, logs = torch.ones(2, 4, 8), []
    for mode in (torch.no_grad, torch.inference_mode):
        with warpfold_bench.capture("ops.txt"), mode():
            F.layer_norm(x, [8]), F.rms_norm(x, [8]), F.group_norm(x, 2), x.softmax(1), x.var(0), x[:, [0, 1]]
        logs.append(counts())
    assert logs[0] == logs[1] and len(logs[0]) == 6


def test_every_op_that_pytorch_tags_as_a_reduction_is_counted():
    if not hasattr(torch.Tag, "reduction"):
        pytest.skip("this PyTorch has no such tag")
    names = [name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    ops = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    assert [op for op in ops if torch.Tag.reduction in op.tags and not reduces_or_indexes(str(op))] == []


def test_an_earlier_log_outlives_a_failure_and_a_capture_of_nothing():
    Path("ops.txt").write_text("earlier")
    with pytest.raises(ZeroDivisionError), warpfold_bench.capture("ops.txt"):
        torch.ones(3).sum().item() / 0
    with pytest.raises(UsageError, match="was not written"), warpfold_bench.capture("ops.txt"):
        torch.ones(3) + 1
    with pytest.raises(UsageError, match=r"ends in \.txt"), warpfold_bench.capture("train.py"):
        pytest.fail("it must be refused before the model runs")
    assert Path("ops.txt").read_text() == "earlier"


def test_the_command_runs_a_script_as_python_would_and_its_log_is_swept(warpfold):
    Path("model").mkdir()
    Path("model/sizes.py").write_text("WIDTH = 8")
    Path("model/train.py").write_text(
        "import os, sys, torch, sizes\n"
        "if __name__ == '__main__':\n"
        "    os.chdir('model')\n"
        "    x = torch.ones(int(sys.argv[2]), sizes.WIDTH)\n"
        "    x.sum(0), x.sum(0), x.cumsum(0)\n"
        "    sys.exit(0)\n"
    )
    captured = warpfold("capture", "model/train.py", "--out", "ops.txt", "--", "--rows", "5")
    assert captured.returncode == 0 and "Recorded 3 calls of 2 ops" in captured.stderr, captured.stderr
    swept = warpfold.sweep("ops.txt")
    assert [(row["shape"], row["calls"], row["status"]) for row in warpfold.rows()] == [("5x8", 2, "ok")] * 2
    assert "Cases by calls × time" in swept.stdout and "cumsum" in swept.stdout


def test_the_preset_is_what_its_models_capture(tmp_path):
    shipped = Path(str(importlib.resources.files("warpfold_sweeps"))) / "models"
    runpy.run_path(str(shipped / "define.py"))["write_logs"](tmp_path)
    fresh = make_sweep(log=sorted(tmp_path.glob("*.txt")))
    assert {case: case.calls for case in fresh.cases} == {case: case.calls for case in make_sweep("models").cases}
