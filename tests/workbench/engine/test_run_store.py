import json
import resource
from dataclasses import replace
from pathlib import Path

import pytest

from warpfold_bench import Case, UsageError, load, load_runs, make_sweep
from warpfold_bench.store import DeviceInfo, Header, Row, RunWriter, read_run, resolve_runs

VERSION_1 = Path(__file__).parent / "data" / "version-1.jsonl"
HEADER = Header("a/b c", "2030-01-02T03:04:05+00:00", DeviceInfo("cpu", "A CPU", "a-cpu"), "wall")
ROW = Row(Case("sum", "float32", (4, 8), (1,)), "warpfold", "ok", "a-cpu", bytes=2000, time_us=2.0, ceiling_us=1.0)


def written(*rows, header=HEADER):
    writer = RunWriter.create(Path("results"), header)
    for row in rows:
        writer.write(row)
    writer.close()
    return writer.path


def test_rows_come_back_as_they_were_written():
    path = written(ROW)
    assert path == Path("results/a-cpu/20300102-030405-a-b-c.jsonl")
    assert read_run(path) == (HEADER, [ROW])
    row = load(path).iloc[0]
    assert (row["shape"], row["axes"], row["gbps"], row["ceiling_fraction"]) == ("4x8", "1", 1.0, 0.5)
    assert Case.from_row(row) == ROW.case


def test_a_version_1_file_stays_readable():
    frame = load(VERSION_1)
    assert frame[["op", "impl", "status"]].to_numpy().tolist() == [
        ["sum", "warpfold", "ok"],
        ["sum", "numpy", "wrong"],
        ["scatter_add", "warpfold", "ok"],
        ["scatter_add", "numpy", "ok"],
    ]
    assert frame["label"][2] == "scatter_add float32 16 axes 0 index 1000 zipf"
    assert frame["time_us"].tolist() == [row.time_us for row in read_run(VERSION_1)[1]]
    assert frame["gbps"].gt(0).all()


def test_a_run_without_rows_has_the_same_columns():
    assert load(written()).dtypes.equals(load(written(ROW)).dtypes)


def test_fields_from_a_later_release_are_ignored_and_a_later_format_is_refused():
    path = written(ROW)
    header, row = map(json.loads, path.read_text().splitlines())
    path.write_text(f"{json.dumps(header | {'new': 1})}\r\n\r\n{json.dumps(row | {'new': 1})}\r\n", "utf-8-sig")
    assert read_run(path) == (HEADER, [ROW])
    path.write_text(json.dumps(header | {"version": 2}))
    with pytest.raises(UsageError, match=r"format version 2.*upgrade"):
        load(path)


@pytest.mark.parametrize(("cut", "rows_left"), [(1, 2), (20, 1)])
def test_a_last_line_cut_short_loses_no_whole_row(cut, rows_left):
    path = written(ROW, ROW)
    path.write_bytes(path.read_bytes()[:-cut])
    assert len(load(path)) == rows_left
    writer = RunWriter.reopen(path)
    writer.write(ROW)
    writer.close()
    assert read_run(path)[1] == [ROW] * (rows_left + 1)


@pytest.mark.parametrize(("whole", "damaged"), [('"impl":', ""), ("4x8", "4x"), ('"1"', '"one"'), ('"ok"', '"fine"')])
def test_damage_elsewhere_is_reported_with_its_line(whole, damaged):
    path = written(ROW, ROW)
    path.write_text(path.read_text().replace(whole, damaged, 1))
    with pytest.raises(UsageError, match="line 2"):
        load(path)


def test_two_sweeps_never_share_a_file():
    first, second = (RunWriter.create(Path("results"), HEADER) for _ in range(2))
    assert first.path != second.path
    with pytest.raises(UsageError, match="another sweep is writing"):
        RunWriter.reopen(first.path)
    first.close()
    second.close()


def test_a_run_is_a_file_a_folder_or_the_latest():
    with pytest.raises(UsageError, match="no runs in results"):
        resolve_runs()
    later = written(header=replace(HEADER, started="2031-01-01T00:00:00+00:00"))
    earlier = written()
    assert resolve_runs() == [later]
    assert resolve_runs("results") == [earlier, later]
    with pytest.raises(UsageError, match="no such run"):
        resolve_runs("absent.jsonl")


def test_other_programs_files_in_a_folder_are_passed_over_but_a_damaged_run_is_not():
    path = written(ROW)
    Path("results/train.jsonl").write_text('{"loss": 0.5}\n')
    Path("results/._copied-from-a-mac.jsonl").write_bytes(b"\0\5\26\7")
    Path("results/folder.jsonl").mkdir()
    assert resolve_runs() == resolve_runs("results") == [path]
    path.write_bytes(path.read_bytes().replace(b"{", b"", 1))
    with pytest.raises(UsageError, match="no whole run header"):
        load()


def test_the_frames_names_are_those_of_the_cases():
    cases = make_sweep(random=100, values=["normal", "ties"]).cases
    frame = load(written(*(replace(ROW, case=case, impl=impl) for impl in ("a", "b") for case in cases)))
    assert frame[["key", "label", "layout"]].to_numpy().tolist() == [[c.key, c.label, c.layout] for c in cases] * 2
    assert [Case.from_row(row) for _, row in frame.iterrows()] == [*cases, *cases]


def test_samples_stay_with_their_rows():
    samples = [[1.0, 2.0], None, [3.5]]
    assert load(written(*(replace(ROW, samples_us=each) for each in samples)))["samples_us"].tolist() == [
        [1.0, 2.0],
        [],
        [3.5],
    ]


def test_a_byte_that_is_not_utf_8_costs_only_itself():
    reason = b"caf\xe9 \\udce9 \\\xe9 ".decode(errors="surrogateescape") + "\ud83d 🙂"
    row = replace(ROW, status="error", reason=reason)
    path = written(row, ROW)
    assert read_run(path)[1] == [row, ROW]
    assert load(path)["reason"].tolist() == ["caf� \\udce9 \\� � 🙂", ""]


def test_a_disk_that_fills_during_the_header_leaves_no_stub_and_an_old_stub_is_passed_over():
    path = written(ROW)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            written()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    path.with_name("20310101-000000-stub.jsonl").write_bytes(path.read_bytes()[:50])
    assert resolve_runs() == resolve_runs("results") == [path]


def test_each_row_has_its_rival_in_its_own_run():
    written(replace(ROW, impl="numpy", time_us=0.1))
    path = written(ROW, replace(ROW, impl="numpy", time_us=8.0), replace(ROW, impl="torch", time_us=4.0))
    frame = load("results").sort_values("time_us")
    assert frame["rival"].tolist() == ["", "torch", "warpfold", "warpfold"]
    assert frame["speed_up"].fillna(0).tolist() == [0, 2, 0.5, 0.25]
    assert repr(*load_runs(path)) == f"<Run 'a/b c' on a-cpu, 3 rows, '{path}'>"
