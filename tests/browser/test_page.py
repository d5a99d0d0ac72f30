"""The HTML report in Chromium, which is found on PATH or named by VRAMLAB_CHROMIUM."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from vramlab.results.merge import merge
from vramlab.results.model import Case, Explanation, Plan, PlannedGroup, Run
from vramlab.results.page import page_html

CELL = {"vendor": "rocm", "devices": 2, "platform": "linux"}
MARKUP = "</script><img src=x onerror=alert(1)><!-- {{ 7*7 }} $& \"'"


def case(test, outcome="passed", *, target="mine", virtual=True, **fields):
    group = f"{target},vendor=rocm,devices=2,platform=linux"
    fields = {"rerun": f"vramlab run --test {test}", "group": group} | fields
    cell = CELL | ({"machine": "rx9070xt"} if virtual else {})
    where = {"target": target, "virtual": virtual, "cell": cell}
    return Case(id=f"{test}@{group}", test=test, outcome=outcome, **where, **fields)


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("VRAMLAB_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    assert path, "install Chromium, or set VRAMLAB_CHROMIUM"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, chromium_sandbox=not is_root, args=["--disable-quic"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any script error or request for another file."""
    page, problems, file = browser.new_page(), [], tmp_path / "index.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda sent: sent.url == file.as_uri() or problems.append(sent.url))

    def open_report(cases, name="run", **fields):
        run = Run(cases=cases, started="2026-01-01T00:00:00+00:00", **fields)
        file.write_text(page_html(merge({name: run})), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert not problems


def test_both_kinds_of_gpu_share_a_box_that_leads_to_the_rerun_command(show):
    page = show([case("a"), case("a", "failed", virtual=False), case("b", target="other")])
    box = page.locator("#grid td", has_text="HW")
    expect(box.locator("button")).to_have_text(["V✓1", "HW✗1", "≠"])
    box.locator("button").first.click()
    expect(page.locator(".case")).to_have_count(2)
    expect(page.locator(".finding .command pre")).to_have_text("vramlab run --test a")


def test_filters_combine_and_clear(show):
    page = show([case("red", "failed"), case("green"), case("grey"), case("grey", target="other")])
    page.select_option("select[name=target]", "mine")
    expect(page.locator(".case")).to_have_count(3)
    page.click("button[name=passed]")
    expect(page.locator("#findings")).to_be_hidden()
    page.fill("#search", "GREY")
    expect(page.locator(".case code")).to_have_text(["grey"])
    page.click("button[type=reset]")
    expect(page.locator(".case")).to_have_count(4)


def test_a_cell_that_never_reported_is_in_the_grid(show):
    group = PlannedGroup(id="silent", target="mine", virtual=False, cells=[CELL])
    page = show([case("a")], plan=Plan(groups=[group]))
    expect(page.locator("h1")).to_have_text("Incomplete")
    expect(page.locator("#grid td button")).to_have_text(["V✓1", "HW? missing"])


def test_a_leak_is_drawn_rising_and_a_steady_line_level(show):
    series = {"time_s": [0, 1, 2], "device_bytes": [0, 1 << 24, 1 << 25], "host_bytes": [9, 9, 9]}
    page = show([case("soak", details={"series": series})])
    rising, level = (
        [float(point.split(",")[1]) for point in line.get_attribute("points").split()]
        for line in page.locator("#plots polyline").all()
    )
    assert rising[-1] < rising[0] == level[0] == level[-1]
    expect(page.locator("#plots")).to_contain_text("0 B to 32 MiB (+32 MiB)")


def test_failures_come_first_and_known_ones_after_the_grid(show):
    known = case("old", "known-failure", known_failure=Explanation(reason="reported"))
    silent = PlannedGroup(id="silent", target="other", virtual=False, cells=[CELL])
    cases = [case("fine"), case("idle", "not-run"), known, case("mended", "unexpected-pass")]
    page = show([*cases, case("broken", "failed")], plan=Plan(groups=[silent]), notes=["a note"])
    expect(page.locator("#findings h3 code")).to_have_text(["broken", "mended"])
    expect(page.locator("#known h3 code")).to_have_text(["old"])
    expect(page.locator("#findings .command").first).to_be_in_viewport()
    parts = ["#findings", "#missing", "body > .note", "#grid", "#known", "#cases"]
    assert sorted(parts, key=lambda part: page.locator(part).bounding_box()["y"]) == parts


def plotted(test, outcome, device_mib, host_mib=(9, 9, 9)):
    lines = {"device_bytes": device_mib, "host_bytes": host_mib}
    series = {name: [mib << 20 for mib in line] for name, line in lines.items()}
    return case(test, outcome, details={"series": {"time_s": [0, 1, 2]} | series})


def test_a_flat_plot_folds_away_unless_its_case_failed(show):
    flat = [plotted("level", "passed", [64] * 3), plotted("noisy", "passed", [64, 68, 66])]
    moving = [
        plotted("growing", "passed", [64, 66, 69]),
        plotted("peaking", "passed", [64, 99, 64]),
        plotted("rising_on_the_host", "passed", [64] * 3, host_mib=[9, 19, 29]),
    ]
    failing = [plotted("broken", "failed", [64] * 3), plotted("old", "known-failure", [64] * 3)]
    page = show([*flat, *moving, *failing])
    on_show = page.locator("#plots figure:visible code")
    expect(on_show).to_have_text([each.test for each in failing + moving])
    page.get_by_text("2 flat plots").click()
    expect(on_show).to_have_text([each.test for each in failing + moving + flat])
    page.fill("#search", "level")
    expect(on_show).to_have_text(["level"])
    page.fill("#search", "growing")
    expect(page.locator("#flat")).to_be_hidden()


def test_any_text_stays_text(show):
    texts = dict.fromkeys(("target", "message", "rule", "traceback"), MARKUP)
    known = Explanation(reason=MARKUP, link="javascript:alert(1)")
    flat = case(f"{MARKUP}2", details={"series": {"time_s": [0], f"{MARKUP}_bytes": [0]}})
    cases = [case(MARKUP, "known-failure", known_failure=known, **texts), flat]
    page = show(cases, name=MARKUP, notes=[MARKUP])
    page.locator(".case summary").last.click()
    expect(page.locator(".case .command pre")).to_have_text(f"vramlab run --test {MARKUP}2")
    for part in ("#grid", ".finding dl", "#flat code", "#flat .legend", "#runs", "body > .note"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img, a")).to_have_count(0)


def test_any_of_50_000_cases_can_be_found_though_few_are_drawn(show):
    page = show([case(f"test_{number:05}", target=f"t{number % 10}") for number in range(50_000)])
    assert page.locator("*").count() < 1_000
    page.click("#cases .more")
    expect(page.locator(".case")).to_have_count(100)
    page.fill("#search", "test_49999")
    expect(page.locator(".case code")).to_have_text(["test_49999"])
