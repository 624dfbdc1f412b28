"""The report as its reader meets it: a local file, in the Chromium that is on PATH."""

import os
import shutil

import pytest
from made_up_runs import AWKWARD, OTHER_GPU, QUERIES, case, contest, row, searchable, warpfold, write

playwright = pytest.importorskip("playwright.sync_api")

CHROMIUM = shutil.which("chromium")
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "</script><img src=x onerror=document.title=1>" + AWKWARD
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"), pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    many = [row(case(n, name=MARKUP), "cupy", None, "error", reason=f"{MARKUP} {n}") for n in range(1, 121)]
    write(folder, contest(), name="contest")
    write(folder, searchable(), name="searchable", device=OTHER_GPU, started="2026-01-02T00:00:00+00:00")
    write(folder, many, name=MARKUP, started="2026-01-03T00:00:00+00:00")
    assert warpfold("report", folder, "--out", folder / "report.html").exit_code == 0
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def tab():
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom Chromium has no sandbox
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET_FLAGS, chromium_sandbox=not is_root)
        yield browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]).new_page()
        browser.close()


@pytest.fixture
def page(tab, report):
    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 720})
    faults = []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("request", lambda request: request.url.startswith((report, "about:")) or faults.append(request.url))
    tab.goto(report)
    yield tab
    assert not faults


def choose(page, section):
    page.select_option("#chooser", section)
    page.locator(f"#{section}").wait_for()
    assert page.locator("section:visible").count() == 1 and page.evaluate("scrollY") == 0
    return page.locator(f"#{section}")


def shown_rows(section):
    return section.locator(".live tbody").evaluate_all("bodies => bodies.map(body => Number(body.dataset.row))")


@pytest.mark.parametrize(("width", "height", "scheme"), [(1280, 720, "light"), (390, 844, "dark")])
def test_the_first_screen_has_the_verdict_and_its_picture(page, width, height, scheme):
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(color_scheme=scheme)
    for part in (".verdict", ".answer .bad", "img[alt*='speed-up over the fastest']"):
        box = page.locator(f"#run-1 {part}").bounding_box()
        assert box["y"] + box["height"] <= height and box["width"] > 150
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
    assert is_dark == (scheme == "dark")
    for section in ("run-1", "run-3", "runs", "devices-1"):
        choose(page, section)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_filter_agrees_with_the_explorers(page):
    typed = """(live, queries) => queries.map(query => {
        const input = live.querySelector("input");
        input.value = query;
        input.dispatchEvent(new Event("input"));
        const kept = [...live.querySelectorAll("tbody")].map(body => Number(body.dataset.row));
        return live.querySelector("output .warning")?.textContent ?? kept;
    })"""
    found = choose(page, "run-2").locator(".live").evaluate(typed, list(QUERIES))
    for (query, expected), kept in zip(QUERIES.items(), found, strict=True):
        assert expected in kept if isinstance(expected, str) else kept == expected, query


def test_rows_are_counted_sorted_and_copied(page):
    run = page.locator("#run-1")
    run.locator("input").fill("warpfold")
    assert run.locator("output").inner_text() == "3 of 9 rows"
    for order in ([0, 3, 6], [3, 0, 6]):  # the wrong result has no time, and stays last
        run.locator(".live th button", has_text="Time").click()
        assert shown_rows(run) == order
    run.locator(".copy").first.click()
    run.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").startswith("warpfold sweep --op max --dtype float16")


def test_a_heat_maps_cell_leads_to_its_rows_and_back(page):
    run = page.locator("#run-1")
    run.locator(".maps select").select_option("torch")
    run.locator(".map:visible a", has_text="40✗").click()
    assert shown_rows(run) == [3, 4, 5]
    playwright.expect(run.get_by_text("warpfold-kernel").first).to_be_in_viewport()
    run.get_by_text("Show every case").click()
    assert len(shown_rows(run)) == 9
    page.go_back()
    playwright.expect(run.locator(".map:visible")).to_be_in_viewport()


def test_every_reason_can_be_reached_and_stays_text(page):
    run = choose(page, "run-3")
    run.locator(".theirs summary").click()
    run.get_by_text("See all 120").click()
    run.locator(".more").click()
    assert run.locator(".reason").all_text_contents() == [f"{MARKUP} {n}" for n in range(1, 121)]
    assert MARKUP in page.title() and run.locator("img").count() == 0
    assert MARKUP not in run.locator(".ours").inner_text()


def test_devices_are_compared_case_by_case(page):
    (line,) = choose(page, "devices-1").locator(".live tbody", has_text="warpfold").all_inner_texts()
    assert line.split()[-5:] == ["500", "µs", "200", "µs", "2.50×"]
