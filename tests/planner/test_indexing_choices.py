"""The strategy that each kind of indexing call gets on an H100."""

import pytest

import warpfold as wf

ADD, MANY = wf.Scatter(0, "add"), (1 << 25,)


@pytest.mark.parametrize(
    ("descriptor", "shape", "index_shape", "options", "strategy"),
    [
        (wf.IndexSelect(0), (1 << 17, 512), (1 << 16,), {}, "direct-v4"),
        (wf.IndexSelect(1), (8192, 8192), (4096,), {}, "repeated-m1"),
        (wf.IndexSelect(1), (1 << 20, 24), (40,), {}, "repeated-m0"),
        (wf.IndexSelect(1), (64, 200_000), (400_000,), {}, "transposed"),
        (wf.IndexSelect(1), (64, 200_000), (100_000,), {}, "repeated-m0"),
        (wf.IndexSelect(1), (64, 2_000_000), (2_000_000,), {}, "repeated-m0"),
        (wf.IndexSelect(1), (64, 200_000), (400_000,), {"strides": (4, 256)}, "direct-v4"),
        (wf.Scatter(1, "add"), (64, 400_000), (300_000,), {"strides": (4, 256)}, "transposed"),
        (ADD, (256, 128, 128), (256,), {"strides": (65536, 4, 512)}, "reordered"),
        (ADD, (256, 128, 128), (16,), {"strides": (65536, 4, 512)}, "serial"),
        (ADD, (4, 8192, 8192), (4,), {"strides": (1 << 28, 4, 32768)}, "sorted"),
        (wf.IndexSelect(1), (4, 8192), (1 << 20,), {}, "staged"),
        (wf.Gather(0), (4096, 8192), (4096, 8192), {}, "staged-c8"),
        (wf.Gather(0), (64, 197, 768), (32, 197, 768), {"strides": (605184, 4, 788)}, "direct"),
        (wf.Gather(0), (64, 197, 768), (64, 197, 768), {"strides": (605184, 4, 788)}, "reordered"),
        (wf.IndexSelect(1), (1 << 18, 128), (64,), {"strides": (16384, 4)}, "repeated-m0"),
        (wf.Gather(0), (1 << 16, 2048), (1 << 16, 2048), {}, "strips"),
        (wf.Gather(0), (1 << 22, 8), (1 << 22, 8), {}, "direct"),
        (wf.Gather(1), (16384, 32000), (16384, 8), {}, "direct"),
        (wf.Scatter(1), (8192, 4096), (8192, 4096), {}, "private"),
        (wf.Scatter(1, "add"), (16384, 32000), (16384, 8), {}, "serial"),
        (wf.Scatter(0), (768, 1 << 15), (1536, 1 << 15), {}, "private-c8-s1-p1-w1"),
        (wf.Scatter(1), (64, 768, 512), (64, 1536, 512), {}, "private-c8-s1-p1-w0"),
        (wf.Scatter(0, "max"), (1 << 29,), MANY, {}, "inplace"),
        (ADD, (1 << 24,), MANY, {}, "bucketed"),
        (wf.Scatter(1, "add"), (16384, 32000), (16384, 50), {}, "keyed"),
        (wf.Scatter(1), (2048, 128256), (2048, 128256), {}, "private-c1-s1-p3-w1"),
        (ADD, (16000, 1024), (2000,), {}, "sorted"),
        (wf.Scatter(1, "add"), (1 << 18, 64), (256,), {}, "repeated"),
        (wf.Scatter(1, "add"), (256, 4096), (60_000,), {}, "stretches"),
        (wf.Scatter(1, "add"), (256, 16384), (60_000,), {}, "private"),
        (wf.Scatter(1, "add"), (4, 500), (1 << 23,), {}, "private"),
        (wf.Scatter(1, "add"), (4, 500), (1 << 23,), {"deterministic": True}, "stretches"),
        (wf.Scatter(1, "add"), (8192, 4096), (8192, 4096), {"deterministic": True}, "stretches"),
        (wf.Scatter(1, "add"), (200, 4096), (200, 100), {"deterministic": True}, "stretches"),
        (wf.Scatter(1, "add"), (2000, 4096), (2000, 100), {"deterministic": True}, "sorted"),
        (wf.Scatter(1, "add"), (2000, 20_000), (2000, 1100), {"deterministic": True}, "sorted"),
        (wf.Scatter(1, "add"), (400, 4096), (400, 16), {"deterministic": True}, "serial"),
        (ADD, (4096,), (2000,), {"deterministic": True}, "sorted"),
        (wf.Scatter(0, "product"), (4096,), MANY, {}, "stretches"),
        (wf.Scatter(1, "add"), (64, 500), (1 << 15,), {}, "private"),
        (wf.Scatter(2, "add"), (1 << 18, 2, 30), (40,), {"strides": (400, 160, 4)}, "private"),
        (ADD, (9, 1 << 20), (40, 1 << 20), {}, "owned"),
        (wf.Scatter(1, "product"), (8192, 20), (8192, 500), {}, "owned"),
        (ADD, (9, 1_000_001), (13,), {}, "sorted-v1-k4"),
        (ADD, (4096,), MANY, {}, "private"),
        (ADD, (1 << 16,), MANY, {}, "cached"),
        (ADD, (1 << 17, 3), (1 << 23,), {}, "queued"),
        (ADD, (1 << 17, 4), (1 << 23,), {}, "cached"),
        (wf.Scatter(0, "mean"), (1 << 16,), MANY, {}, "queued"),
        (ADD, (1 << 20,), MANY, {}, "queued-b128-s132-d2"),
        (wf.Scatter(0), (1 << 30,), MANY, {}, "bucketed-b2048-h1"),
        (ADD, (1 << 20,), MANY, {"deterministic": True}, "sorted"),
        (ADD, (1 << 26,), MANY, {"unique_indices": True}, "direct"),
        (ADD, (1 << 30,), (50_000,), {}, "hashed"),
        (ADD, (1 << 30,), (5000,), {}, "sifted"),
        (ADD, (50_000, 128), (3000,), {}, "sifted"),
        (wf.Scatter(0), (50_000, 128), (3000,), {}, "sifted"),
        (ADD, (1 << 24, 3), (1 << 18,), {}, "bucketed"),
        (ADD, (1 << 27, 2), (1 << 23,), {}, "bucketed"),
        (wf.Scatter(0), (1 << 27, 16), (1 << 23,), {}, "hashed"),
        (ADD, (1 << 17, 64), (1 << 21,), {}, "sorted-v4"),
        (ADD, (1 << 17, 64), (1 << 21, 64), {"index_strides": (8, 0)}, "sorted-v4"),
    ],
)
def test_the_planner_chooses_from_shapes_and_strides(descriptor, shape, index_shape, options, strategy):
    plan = wf.IndexingPlan(descriptor, shape, "f4", index_shape, "i8", device="h100", **options)
    assert plan.variant.startswith(strategy)
    assert plan.pinned(plan.variant).launches == plan.launches
    assert plan.variant in plan.explain() and plan.variant in str(plan.sku)


@pytest.mark.parametrize(("picks", "strategy"), [(400_000, "repeated"), (800_000, "transposed")])
def test_wide_items_need_more_picks_to_repay_a_copy(picks, strategy):
    plan = wf.IndexingPlan(wf.IndexSelect(1), (16, 200_000), "f8", (picks,), "i8", device="h100")
    assert plan.variant.startswith(strategy)


def test_many_updates_a_row_take_no_more_scratch_than_a_store():
    plan = wf.IndexingPlan(ADD, (2_500_000, 3), "f4", (100_000_000,), "i8", device="h100")
    assert plan.workspace_size <= 8 * 2_500_000 * 3 + 64


@pytest.mark.parametrize(
    ("reduction", "shape", "updates", "variant"),
    [("mean", (5, 450_000), 90_000_000, "bucketed-s3"), ("add", (1 << 19, 64), 8, "bucketed-s524288")],
)
def test_sections_whose_padding_would_overflow_an_offset_are_refused(reduction, shape, updates, variant):
    call = (wf.Scatter(1, reduction), shape, "f4", (shape[0], updates), "i4")
    assert wf.IndexingPlan(*call, device="h100").variant != variant
    with pytest.raises(ValueError, match="64-bit offsets"):
        wf.IndexingPlan(*call, device="h100", variant=variant)
