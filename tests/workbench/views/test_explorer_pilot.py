import asyncio
from pathlib import Path

import pytest
from made_up_runs import AWKWARD, CPU, ODD_RUNS, case, contest, recording_console, row, warpfold, write

pytest.importorskip("textual")

from textual.binding import Binding
from textual.widgets import DataTable, Input, Static

from warpfold_bench.store import find_runs
from warpfold_bench.views.explorer import case as case_module
from warpfold_bench.views.explorer.app import Explorer, RunsScreen
from warpfold_bench.views.explorer.case import CaseScreen
from warpfold_bench.views.explorer.pivot import PivotScreen
from warpfold_bench.views.explorer.rows import RowsScreen
from warpfold_bench.views.terminal import text


@pytest.fixture
def commands(monkeypatch):
    """Records the commands that the explorer asks for, in place of running them."""
    asked = []

    async def record(arguments, width):
        asked.append(" ".join(arguments))
        yield text(f"output of {arguments[0]}")

    monkeypatch.setattr(case_module, "command_lines", record)
    return asked


def explore(script, *paths):
    async def drive():
        app = Explorer(paths, paths[0] if len(paths) == 1 else None)
        async with app.run_test(size=(80, 24)) as pilot:
            await pilot.pause()
            await script(app, pilot)

    asyncio.run(drive())


def column(app, number):
    return [cell.plain.strip() for cell in app.screen.query_one(DataTable).get_column_at(number)]


def words(app):
    console = recording_console(width=200)
    for widget in app.screen.query(Static):
        console.print(widget.content)
    return console.file.getvalue()


async def type_into_input(app, pilot, value):
    app.screen.query_one(Input).value = value
    await pilot.press("enter")


def test_browse_filter_and_sort(tmp_path):
    async def script(app, pilot):
        assert column(app, 1) == ["newer", "older"]
        await pilot.press("down", "enter", "/", *"cupy", "enter")
        assert column(app, 4) == ["cupy"] * 3
        await pilot.press("/")
        await type_into_input(app, pilot, "op=summ")
        assert "did you mean 'sum'" in words(app)
        await pilot.press("/")
        await type_into_input(app, pilot, "impl=warpfold")
        await pilot.press("s", "s", "s", "r")
        assert column(app, 2) == ["1024x256", "1024x128", "1024x64"]
        assert column(app, 5) == ["wrong", "500 µs", "125 µs"]
        await pilot.press("escape")
        assert isinstance(app.screen, RunsScreen)

    explore(script, write(tmp_path, contest(), name="older"), write(tmp_path, [], name="newer"))


def test_help_names_every_key_and_goes_back(tmp_path):
    async def script(app, pilot):
        await pilot.press("?")
        bindings = [binding for screen in (RowsScreen, PivotScreen, CaseScreen) for binding in screen.BINDINGS]
        keys = {binding.key for binding in Binding.make_bindings(bindings)} - {"slash"}
        assert keys <= set(words(app).split()) and "max is not argmax" in words(app)
        await pilot.press("?")
        assert isinstance(app.screen, RowsScreen)

    explore(script, write(tmp_path, contest()))


def test_pivot_and_open_a_cell(tmp_path):
    async def script(app, pilot):
        await pilot.press("v")
        assert (column(app, 0), column(app, 1)) == (["sum", "max", "mean+var"], ["80%", "20%", "✗  –"])
        await pilot.press("d", "v")
        assert (column(app, 0), column(app, 1)) == (["float32", "float16"], ["✗  2.00×", "0.50×"])
        await pilot.press("t", "right", "enter")
        assert (column(app, 0), column(app, 4)) == (["sum", "mean+var"], ["warpfold"] * 2)

    explore(script, write(tmp_path, contest()))


def test_rows_arrive_as_the_cursor_nears_the_end(tmp_path):
    async def script(app, pilot):
        first_page = len(column(app, 0))
        await pilot.press("ctrl+end")
        await pilot.pause()
        assert first_page < len(column(app, 0)) == 300

    explore(script, write(tmp_path, [row(case(n + 1), "warpfold", 200) for n in range(300)]))


def test_a_case_shows_its_details_and_is_planned_for_its_own_gpu(tmp_path, commands):
    async def script(app, pilot):
        await pilot.press("enter")
        await app.workers.wait_for_complete()
        expected = ["5 in all", "0.25 of its bound", "warpfold-kernel", "cupy", "1.00 ms", "output of explain"]
        assert [part for part in expected if part not in words(app)] == []
        for key in "pm":
            await pilot.press(key)
            await app.workers.wait_for_complete()

    explore(script, write(tmp_path, contest()))
    flags = "--op sum --dtype float32 --shape 1024x64 --axes 1"
    assert commands == [
        f"explain {flags} --device h100",
        f"profile {flags} --impl warpfold --seed 0",
        f"sweep --out results {flags} --impl warpfold --impl cupy --impl torch --device cuda --timer events",
    ]


def test_looking_at_a_users_op_runs_none_of_their_code(tmp_path, commands):
    async def script(app, pilot):
        await pilot.press("enter")
        assert commands == [] and AWKWARD in words(app)
        await pilot.press("x")
        await app.workers.wait_for_complete()
        assert len(commands) == 1

    rows = [row(case(op="ops.py:mine", name=AWKWARD), "warpfold", None, "error", reason=AWKWARD)]
    explore(script, write(tmp_path, rows, name=AWKWARD))


def test_an_edited_case_is_really_measured(tmp_path, monkeypatch):
    async def script(app, pilot):
        await pilot.press("e")
        edited = app.screen.query_one(Input).value.replace("1024x1024", "8x9")
        await type_into_input(app, pilot, f"{edited} --max-time 0.01")
        await app.workers.wait_for_complete()
        await pilot.pause()
        assert (app.screen.row["shape"], app.screen.row["status"]) == ("8x9", "ok")
        await app.workers.wait_for_complete()
        assert app.screen.row["kernel_sku"] in words(app).partition("$ warpfold explain")[2]

    monkeypatch.chdir(tmp_path)
    explore(script, write(tmp_path / "old", [row(case(), "warpfold", 200)], device=CPU, timer="wall"))
    assert len(find_runs(Path("results"))) == 1


def test_odd_and_unreadable_runs_can_be_browsed(tmp_path, commands):
    paths = [write(tmp_path, ODD_RUNS[kind]) for kind in ("empty", "all failed", "tuning", "nothing to move")]
    (tmp_path / "notes.jsonl").write_text("{}\n")

    async def script(app, pilot):
        await pilot.press("enter")
        assert isinstance(app.screen, RunsScreen) and column(app, 2)[0] == "unreadable"
        for _ in paths[1:]:
            await pilot.press("down", "enter", "v", "escape", "enter")
            assert "Repeat" in words(app)
            await pilot.press("escape", "escape")
        await pilot.press("down", "enter", "v", "m", "s")
        assert "no rows" in words(app)

    explore(script, *paths, tmp_path / "notes.jsonl")


def test_a_pipe_is_refused(tmp_path):
    result = warpfold("explore", write(tmp_path, []))
    assert result.exit_code == 2 and "needs a terminal" in result.output
