"""A case for each of the indexing planner's thresholds that no measured launch shape depends on."""

import pytest

import warpfold as wf
from warpfold.families.indexing import policy

NEVER, MILLION = 1 << 60, 1 << 20
ADD, ALONG_ROWS, ORDERED = wf.Scatter(0, "add"), wf.Scatter(1, "add"), {"deterministic": True}

# The threshold, a value that switches it off, the plan's arguments, and its variant.
PINNED = [
    ("STAGE_FROM_SLOTS_PER_PICK", NEVER, (wf.Gather(1), (4096, 8192), "f4", (4096, 128), "i8"), {}, "direct"),
    ("SHORT_LINE_BYTES", 0, (wf.Gather(1), (MILLION, 32), "f4", (MILLION, 32), "i8"), {}, "direct"),
    ("PALETTE_BYTES", 0, (wf.IndexSelect(1), (3, 16), "f4", (MILLION,), "i8"), {"strides": (4, 12)}, "direct"),
    ("CROSSED_ROW_BYTES", NEVER, (wf.IndexSelect(1), (512, 99), "f4", (9999,), "i8"), {"strides": (4, 2048)}, "direct"),
    ("SHIFTED_FROM_ITEMS", 0, (wf.IndexSelect(0), (9999, 65), "f2", (999,), "i8"), {}, "direct"),
    ("SHIFTED_FROM_PIECES", 0, (wf.IndexSelect(0), (9999, 9), "f2", (MILLION,), "i8"), {}, "direct"),
    ("SHIFTED_PIECE_BYTES", 0, (wf.IndexSelect(0), (9999, 65), "f2", (MILLION,), "i8"), {}, "shifted"),
    ("SHIFTED_LOADS", 1, (wf.IndexSelect(0), (9999, 65), "u1", (MILLION,), "i8"), {}, "shifted-u2"),
    ("STRIPS_IN_L2", 1, (wf.Gather(0), (65536, 2048), "f4", (65536, 2048), "i8"), {}, "strips-c16"),
    ("SERIAL_LINES_PER_UPDATE", NEVER, (wf.Scatter(0), (65536, 16384), "i1", (1000, 16384), "i8"), {}, "serial"),
    ("SERIAL_ROW_WIDTH", NEVER, (ADD, (64, MILLION), "f4", (4,), "i8"), {}, "sorted"),
    ("NARROWING", 0, (wf.Scatter(1), (8192, 4096), "f4", (8192, 4096), "i4"), {}, "private"),
    ("CARRIED_PER_SLOT", 0, (wf.Scatter(1), (8192, 512), "f2", (8192, 512), "i4"), {}, "private"),
    ("SMALL_STORE", 0, (ADD, (1500,), "f4", (100,), "i8"), {}, "private"),
    ("SECTOR_INDICES", 1, (wf.Gather(1), (MILLION, 4), "f4", (MILLION, 4), "i8"), {"variant": "staged"}, "staged"),
    ("SHORT_ROW", 0, (wf.Scatter(1, "add"), (4, MILLION), "f4", (4 * MILLION,), "i8"), {"strides": (4, 16)}, "cached"),
    ("MAX_BUCKET_WINDOWS", NEVER, (ADD, (8000 * MILLION,), "f4", (800 * MILLION,), "i8"), {}, "hashed"),
    ("BUCKETS_IN_L2_FROM_ITEMS", 0, (ADD, (400_000,), "f4", (200_000,), "i8"), {}, "cached"),
    ("WINDOWS_BEFORE_QUEUES", NEVER, (ALONG_ROWS, (32, 80_000), "f4", (32, 750_000), "i8"), {}, "queued"),
    ("WINDOWS_BEFORE_BUCKETS", NEVER, (ALONG_ROWS, (120, 200_000), "f4", (120, 200_000), "i8"), {}, "bucketed"),
    ("QUEUES_FROM_ITEMS", 0, (ADD, (200_000,), "f4", (MILLION,), "i8"), {}, "bucketed"),
    ("QUEUED_PER_CELL", 0, (ADD, (3 * MILLION,), "f4", (5 * MILLION,), "i8"), {}, "bucketed"),
    (
        "OWN_RUN_BYTES",
        NEVER,
        (wf.Scatter(2, "add"), (13, 4096, 47), "f4", (13, 4096, 91), "i8"),
        {"strides": (4, 52, 52 * 4096)},
        "private",
    ),
    (
        "RUNS_PER_BREAK",
        0,
        (wf.Scatter(1, "add"), (4096, 300), "f4", (4096, 300), "i8"),
        {"variant": "cached"},
        "cached",
    ),
    ("NEAR_LINE_BYTES", NEVER, (wf.Scatter(1, "add"), (MILLION, 90), "f4", (90,), "i8"), {}, "repeated"),
    ("LONG_ROWS_FROM_UPDATES", 0, (ADD, (9, 8_000_001), "f4", (2,), "i8"), {}, "serial"),
    ("OWNED_LINE_BYTES", NEVER, (ADD, (90, MILLION), "f4", (90, MILLION), "i8"), {}, "private"),
    ("ORDERED_UPDATES", 0, (ADD, (50, 300), "f4", (40, 300), "i8"), ORDERED, "owned"),
    ("ORDERED_STEPS", NEVER, (ADD, (150, 300), "f4", (40,), "i8"), ORDERED, "sorted"),
    ("PIECES_FROM_THREADS", 1, (ADD, (65536, 9), "f4", (MILLION,), "i8"), {}, "sorted-v1-k1"),
    ("SORT_FROM_SPARSE_ITEMS", NEVER, (ADD, (16000, 1024), "f4", (2000,), "i8"), {}, "sorted"),
    ("SORTED_ROW", NEVER, (ADD, (65536, 10), "i1", (MILLION,), "i8"), {}, "sorted"),
    ("SORTED_SPARSE_ROW", NEVER, (ADD, (16 * MILLION, 3), "f4", (MILLION,), "i8"), {}, "sorted"),
    ("SORTED_ROW_ACCUMULATOR_BYTES", NEVER, (ADD, (300_000, 6), "f4", (MILLION // 2,), "i8"), {}, "sorted"),
    ("BUCKETED_OVERWRITE_ROW", 4, (wf.Scatter(0), (16 * MILLION, 4), "f4", (8 * MILLION,), "i8"), {}, "cached"),
    (
        "BUCKETED_SPARSE_OVERWRITE_ROW",
        0,
        (wf.Scatter(0), (128 * MILLION, 2), "f4", (8 * MILLION,), "i8"),
        {},
        "bucketed",
    ),
    ("TILED_FROM_UPDATES", NEVER, (wf.Scatter(1), (MILLION, 64), "f4", (MILLION, 8), "i8"), {}, "private"),
    ("MAX_SWAPS", NEVER, (ADD, (300_000, 4), "i1", (15_000,), "i8"), {}, "hashed"),
    ("SIFTED_UPDATES", 0, (ADD, (2000, 16), "f4", (5000,), "i8"), {}, "sifted"),
    ("SIFTED_SPARSE_UPDATES", 0, (ADD, (MILLION, 16), "f4", (10_000,), "i8"), {}, "sifted"),
    ("SIFTED_ITEMS", NEVER, (ADD, (100, 512), "f2", (3000,), "i8"), {}, "private"),
    ("SIFTED_OVERWRITES", NEVER, (wf.Scatter(0), (5000, 256), "f4", (3000,), "i8"), {}, "private"),
    ("SIFTED_STRIP", NEVER, (wf.Scatter(0), (13, 20_000), "u1", (20,), "i8"), {}, "private"),
    ("QUICK_TILE_BYTES", 0, (ADD, (500,), "f4", (500,), "i8"), {}, "private"),
    ("LEAST_CLASS", 1, (ADD, (MILLION,), "f4", (2000,), "i8"), {}, "sifted-b16"),
    ("CROSSED_SLOTS_PER_UPDATE", 0, (ADD, (40_000, 80), "f4", (500_000,), "i8"), {"strides": (4, 160_000)}, "sorted"),
    ("SHORTCUT_FROM_ITEMS", 0, (ADD, (4 * MILLION,), "f4", (2 * MILLION,), "i8"), {}, "bucketed"),
    ("SHORTCUT_FROM_CELLS", 0, (ADD, (MILLION,), "f4", (4 * MILLION,), "i8"), {}, "queued"),
    ("SHORTCUT_ITEMS_PER_CELL", NEVER, (ADD, (2 * MILLION,), "f4", (64 * MILLION,), "i8"), {}, "queued"),
    ("SHORTCUT_ROW", 0, (ADD, (MILLION, 8), "f4", (4 * MILLION,), "i8"), {}, "sorted"),
    ("NEAR_L2_SHARE", 0, (ADD, (16 * MILLION,), "i4", (4 * MILLION,), "i8"), {"mode": "drop"}, "bucketed"),
    ("ENDED_BYTES", 16, (ADD, (4 * MILLION,), "f4", (4 * MILLION,), "i8"), {}, "bucketed"),
    ("STEPPED_CELLS_PER_UPDATE", NEVER, (ADD, (256 * MILLION,), "f4", (4 * MILLION,), "i8"), {}, "bucketed"),
    ("SECTION_BYTES", NEVER, (ALONG_ROWS, (32, MILLION), "f4", (MILLION,), "i8"), {}, "bucketed-b128-h0-s32"),
    ("SECTION_TILES", 1, (ALONG_ROWS, (64, MILLION), "f4", (65536,), "i8"), {}, "bucketed-b128-h1-s16"),
    ("SORTED_FAR_ROW", NEVER, (ADD, (MILLION, 4), "f4", (2 * MILLION,), "i8"), {}, "sorted"),
    ("BUSY_STORE_UPDATES", 0, (ADD, (MILLION, 3), "f4", (2 * MILLION,), "i8"), {}, "bucketed"),
    ("QUIET_STORES_IN_L2", 1, (ADD, (MILLION, 3), "f4", (2 * MILLION,), "i8"), {}, "bucketed"),
    ("SHORTCUT_FROM_SORTED_INDICES", NEVER, (ADD, (MILLION, 8), "f4", (2 * MILLION,), "i8"), {}, "sorted"),
    ("WINDOWS_FROM_ITEMS", 0, (ADD, (4 * MILLION,), "f4", (4 * MILLION,), "i8"), {}, "bucketed"),
    ("WINDOW_BYTES", 1024, (ALONG_ROWS, (32, MILLION), "f4", (MILLION,), "i8"), {}, "bucketed"),
    ("LIGHT_ROW_WIDTH", 0, (ADD, (16000, 1024), "f4", (2000,), "i8"), {}, "sorted-v4"),
]


@pytest.mark.parametrize(("threshold", "off", "arguments", "options", "variant"), PINNED, ids=[p[0] for p in PINNED])
def test_a_threshold_decides_its_case(monkeypatch, threshold, off, arguments, options, variant):
    plan = wf.IndexingPlan(*arguments, device="h100", **options)
    launches = plan.launches
    assert plan.variant.startswith(variant)
    monkeypatch.setattr(policy, threshold, off)
    assert wf.IndexingPlan(*arguments, device="h100", **options).launches != launches
