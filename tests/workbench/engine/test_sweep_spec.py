import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from warpfold_bench import Case, UsageError, make_sweep
from warpfold_bench.cli import app
from warpfold_bench.spec import expand
from warpfold_bench.spec.case import DRAWS
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.presets import presets
from warpfold_bench.spec.traffic import array_bytes, needed_bytes, sector_bytes
from warpfold_bench.spec.views import VIEWS
from warpfold_bench.workloads import all_ops


def field(name, source=None, **keys):
    return [getattr(case, name) for case in make_sweep(source, **keys).cases]


@pytest.mark.parametrize("spelling", ["f16", "fp16", "half", "Float16", "torch.float16", np.float16, np.dtype("f2")])
def test_dtype_spellings(spelling):
    assert field("dtype", dtype=spelling) == ["float16"]


@pytest.mark.parametrize(
    "spelling", ["4096x1024", "4096,1024", "[4096, 1024]", "(4096, 1024)", "4096 × 1024", "2^12X2**10", [4096, 1024]]
)
def test_shape_spellings(spelling):
    assert field("shape", shape=spelling) == [(4096, 1024)]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("2x4..32", [(2, 4), (2, 8), (2, 16), (2, 32)]),
        ("4..100*4", [(4,), (16,), (64,)]),
        ("10..30+10", [(10,), (20,), (30,)]),
        ("aspect:16*4", [(1, 16), (4, 4), (16, 1)]),
        (["3", [4, 5]], [(3,), (4, 5)]),
    ],
)
def test_shape_ranges(text, shapes):
    assert field("shape", shape=text) == shapes


@pytest.mark.parametrize(
    ("axes", "sets"),
    [
        ("-1", [(2,)]),
        ("2,0", [(0, 2)]),
        ([0, 2], [(0, 2)]),
        (["1", "-2"], [(1,)]),
        ("none", [()]),
        ("each", [(0,), (1,), (2,)]),
        ("subsets", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]),
    ],
)
def test_axis_sets(axes, sets):
    assert field("axes", shape="2x3x4", axes=axes) == sets


def test_reduce_to_finds_axes_from_its_target_and_back():
    assert field("axes", op="reduce_to", shape="2x3x4", target=["3x1", "4"]) == [(0, 2), (0, 1)]
    assert field("target", op="reduce_to_max", shape="2x3x4", axes=1) == [(2, 1, 4)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"op": "sun"}, "unknown op 'sun'; did you mean 'sum'"),
        ({"dtype": "flaot32"}, "did you mean 'float32'"),
        ({"shpe": "3"}, "did you mean 'shape'"),
        ({"impl": "cuppy"}, "did you mean 'cupy'"),
        ({"impl": "absent.py:f"}, "no such file"),
        ({"op": "sum+gather"}, "gather cannot be in a group"),
        ({"shape": "1,000,000"}, "thousands separators"),
        ({"shape": "1,500x2,500"}, "thousands separators"),
        ({"dtype": "f16,f32"}, "repeat the flag"),
        ({"values": "weights.csv"}, "save one array with numpy.save"),
        ({"op": "+".join(["sum"] * 25)}, "at most 24 ops, not 25"),
        ({"shape": "aspect:0"}, "has no shapes"),
        ({"shape": "3x4", "view": "strides:1"}, "does not fit a shape of rank 2"),
        ({"op": "scatter", "shape": "3x4", "view": "strides:1,1"}, "cannot be written to"),
        ({"shape": "3x-1"}, "not an extent"),
        ({"shape": "64..8"}, "does not go upwards"),
        ({"shape": "3x4", "axes": 2}, "axis 2 is out of range"),
        ({"shape": "3x4", "axes": "1,-1"}, "twice"),
        ({"shape": "0x4", "op": "max"}, "empty set"),
        ({"op": "bitwise_or", "dtype": "f32"}, "does not take float32"),
        ({"op": "sum", "draw": "zipf"}, "draw means nothing to sum"),
        ({"op": "gather", "shape": "4x4", "index_shape": "2x5"}, "does not fit"),
        ({"op": []}, "empty"),
        ({"precision": 1}, "write 1%"),
        ({"random": 5, "shape": 3}, "leave out shape"),
        ({"only": "nothing"}, "no case has the words"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(UsageError, match=message):
        make_sweep(**keys)


@pytest.mark.parametrize("narrowing", [{"only": "sum"}, {"op": "sum"}])
def test_a_key_may_be_meant_for_an_op_that_is_left_out(narrowing):
    (case,) = make_sweep({"op": ["sum", "gather"], "shape": 64, "mode": "clip"}, **narrowing).cases
    assert case.op == "sum"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("--version", 0, "warpfold 0."),
        ("sweep --dry-run --shape 'torch.Size([3, 4])' --axis -1", 0, "3x4 axes 1\n1 case. "),
        ("sweep x.npy", 2, "write --values FILE.npy"),
        ("sweep mine.py:f", 2, "write --impl FILE.py:FUNCTION"),
        ("sweep --shape 4096 1024", 2, "A flag takes one value"),
        ("sweep --out rows.csv", 2, "--out rows.csv names a file"),
        ("report --out report.pdf", 2, "--out report.pdf names a file"),
    ],
)
def test_first_guesses_at_the_command_line_work_or_are_put_right(arguments, status, said):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == status and said in result.output
    assert not list(Path().iterdir())


def test_explain_stops_listing_cases_that_it_will_refuse(monkeypatch):
    made, complete = [], expand.complete
    monkeypatch.setattr(expand, "complete", lambda *arguments: made.append(1) or complete(*arguments))
    result = CliRunner().invoke(app, "explain --shape 1..1000+1x1..1000+1")
    assert result.exit_code == 2 and "over 1,000 cases" in result.output
    assert len(made) < 2000


def test_equal_cases_add_up_their_calls():
    sweep = make_sweep(cases=[{"shape": 3, "calls": 2}, {"shape": 4}, {"shape": 3, "calls": 5}])
    assert [Case.from_row(case.to_row()).calls for case in sweep.cases] == [7, 0]
    assert "calls" not in sweep.cases[0].key + sweep.cases[0].command()


@pytest.mark.parametrize(("strides", "needed", "sectors"), [("0,1", 80, 80), ("11,1", 440, 476), ("100,1", 440, 680)])
def test_bytes_of_explicit_strides(strides, needed, sectors):
    (case,) = make_sweep(shape="10x10", axes=1, view=f"strides:{strides}").cases
    assert (needed_bytes(case), sector_bytes(case)) == (needed, sectors)


@pytest.mark.parametrize(
    ("view", "needed", "sectors"),
    [
        ("contiguous", 64 * 20 * 4, 64 * 20 * 32),
        ("reversed", 64 * 20 * 4, 64 * 20 * 32),
        ("transposed", 64 * 20 * 4, 64 * 20 * 4),
        ("broadcast", 20 * 4, 20 * 32),
    ],
)
def test_bytes_of_diagonals(view, needed, sectors):
    (case,) = make_sweep(op="trace", shape="64x20x20", view=view).cases
    assert (needed_bytes(case), sector_bytes(case)) == (needed + 64 * 4, sectors + 64 * 4)


def test_impossible_combinations_are_counted_and_the_rest_kept():
    sweep = make_sweep(op="bitwise_or", dtype=["int8", "float32"])
    assert [case.dtype for case in sweep.cases] == ["int8"]
    assert "bitwise_or does not take float32" in sweep.notes[0]


@pytest.mark.parametrize(
    "keys", [{"shape": "1..2^40+1x1..9+1"}, {"shape": "x".join("2" * 30), "axes": "subsets"}, {"random": 10**9}]
)
def test_too_many_cases_are_refused_without_listing_them(keys):
    with pytest.raises(UsageError, match="limit is 1,000,000"):
        make_sweep(**keys)


FILE = """\
dtype = "f16"  # größe
[[ops]]
op = ["sum", "max"]
[[cases]]
name = "rows"
shape = [8, 16]
axes = -1
[[cases]]
shape = "32"
dtype = "int8"
"""


def test_a_file_crosses_its_tables_and_reads_the_same_from_windows():
    Path("unix.toml").write_text(FILE, encoding="utf-8")
    Path("windows.toml").write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    labels = ["sum float16 8x16 axes 1", "max float16 8x16 axes 1", "sum int8 32 axes 0", "max int8 32 axes 0"]
    assert field("label", "unix.toml") == field("label", "windows.toml") == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace('"int8"', '"itn8"'), r"s.toml: \[\[cases\]\] 2, dtype: unknown dtype 'itn8'"),
        (FILE + "seed = 3", "belongs at the top"),
        (FILE + "shape 3", "not valid TOML.*line 11"),
        ('ops = ["sum"]', r"write op = \["),
        ("", "names no cases"),
    ],
)
def test_a_mistake_in_a_file_has_its_place(text, message):
    Path("s.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        make_sweep("s.toml")


def test_flags_replace_a_presets_keys_and_only_narrows_it():
    sweep = make_sweep("reductions", op="min", dtype="i8", only=["rows-3", "cols-3 int8"])
    assert [case.label for case in sweep.cases] == ["min int8 16777216x3 axes 1", "min int8 16777216x3 axes 0"]


def test_paths_in_a_file_start_at_the_file():
    Path("sub").mkdir()
    np.save("sub/x.npy", np.ones((3, 5), "int16"))
    Path("sub/s.toml").write_text('values = "x.npy"')
    assert make_sweep("sub/s.toml").cases == (Case("sum", "int16", (3, 5), (0, 1), values="sub/x.npy"),)


@pytest.mark.parametrize(("array", "message"), [(np.ones(3, "m8[s]"), "timedelta64"), (np.array([{}]), "not a .npy")])
def test_npy_of_other_things_is_refused(array, message):
    np.save("x.npy", array)
    with pytest.raises(UsageError, match=message):
        make_sweep(values="x.npy")


@pytest.mark.parametrize("name", presets())
def test_presets_leave_nothing_out_and_can_be_made_again(name):
    sweep = make_sweep(name)
    assert not sweep.left_out
    assert make_sweep(sweep.keys).cases == sweep.cases


def test_the_standard_suites_have_their_sizes():
    reductions, indexing = make_sweep("reductions").cases, make_sweep("indexing").cases
    assert (len(reductions), len(indexing)) == (260, 20)
    moved = {case.name: needed_bytes(case) for case in indexing}
    assert (moved["top-k"], moved["graph-edges"], moved["image-splat"]) == (1572864, 620756992, 343932928)


def test_a_sliced_view_costs_whole_sectors():
    (case,) = make_sweep(shape="10x100", axes=1, view="sliced").cases
    assert (needed_bytes(case), sector_bytes(case)) == (4040, 8040)


def test_random_cases_cover_everything_and_follow_their_seed():
    cases = make_sweep("random").cases
    for name, everything in {"op": all_ops(), "dtype": DTYPES, "view": VIEWS, "draw": DRAWS}.items():
        assert {getattr(case, name) for case in cases} == set(everything)
    assert {len(case.shape) for case in cases} == {1, 2, 3, 4, 5, 6}
    assert cases == make_sweep("random").cases != make_sweep("random", seed=1).cases
    assert max(map(array_bytes, make_sweep("random", max_bytes="64KB").cases)) <= 64_000


def test_a_cases_row_and_command_give_it_back():
    for case in make_sweep(random=len(all_ops()) * 2, seed=5).cases:
        assert Case.from_row(case.to_row()) == case
        assert make_sweep(case).cases == (case,)
        listed = CliRunner().invoke(app, [*shlex.split(case.command())[1:], "--dry-run"]).output.splitlines()
        assert len(listed) == 4
        assert listed[1].endswith(case.label)


def test_the_key_is_stable():
    case = Case("sum", "float32", (4, 8), (1,), view="offset", name="any name")
    assert case.key == "op=sum dtype=float32 shape=4x8 axes=1 view=offset"


def test_other_data_in_the_same_file_is_another_sweep():
    digests = []
    for value in (1, 1, 2):
        np.save("x.npy", np.full(3, value))
        digests.append(make_sweep(values="x.npy").digest(["warpfold"], "wall"))
    assert digests[0] == digests[1] != digests[2]
