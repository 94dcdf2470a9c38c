"""The page in a real browser, the trace, and names that look like markup."""

import json
import os
import shutil
import time

import pytest

import feedline as fl

NAME = "<img src=x onerror=console.error(1)>[/bold]</style></svg><script>console.error(2)</script>"
FILE = "/data/\"'><b id=injected>&amp;\x1b[2J\udcff.py"
NO_BACKGROUND_TRAFFIC = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def report():
    def slow(value):
        time.sleep(0.02)
        return value

    slow.__name__ = NAME
    ds = eval(compile("fl.Dataset.range(999).map(slow).batch(2)", FILE, "eval"), {"fl": fl, "slow": slow})
    return fl.diagnose(ds, 0.005, steps=6, seconds=0.1)


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on PATH: install it (apt-get install chromium), or set CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=NO_BACKGROUND_TRAFFIC)


def opened(browser, path, width=1100):
    page, trouble = browser.new_page(viewport={"width": width, "height": 700}), []
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.goto(path.as_uri(), wait_until="networkidle")
    return page, trouble


@pytest.mark.parametrize("in_notebook", [False, True])
def test_it_loads_nothing_logs_nothing_and_keeps_names_as_text(browser, report, tmp_path, in_notebook):
    path = tmp_path / "report.html"
    if in_notebook:  # where no content security policy stands behind the escaping
        path.write_text(f"<!doctype html><meta charset=utf-8><h2>Mine</h2>{report._repr_html_()}")
    else:
        report.save(path)
    page, trouble = opened(browser, path)
    assert trouble == [] and page.locator("script, img, #injected").count() == 0
    assert page.locator("tr.slowest code").inner_text() == f"map({NAME})"
    assert "<b id=injected>&amp;" in page.locator("tr.slowest .site").inner_text()
    assert NAME in page.locator("rect.map title").first.text_content()
    if in_notebook:
        assert page.locator("h2").first.evaluate("h => getComputedStyle(h).textTransform") == "none"


@pytest.mark.parametrize("width", [400, 1100])
def test_the_verdict_and_the_first_advice_need_no_scrolling(browser, report, tmp_path, width):
    report.save(tmp_path / "report.html")
    page, _ = opened(browser, tmp_path / "report.html", width)
    assert page.locator("h1").inner_text() == report.headline
    assert page.locator("li").first.bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    waiting, whole = (page.locator(part).bounding_box()["width"] for part in (".split .wait", ".split"))
    assert waiting / whole == pytest.approx(report.input_wait, abs=0.02)
    assert page.locator("rect.wait").count() == 5 and page.locator("path.use").count() >= 2


def test_the_terminal_gets_names_as_text(report):
    text = str(report)
    assert "[/bold]" in text and "\x1b" not in text and text.encode()


def test_the_trace_nests_on_each_thread(report, tmp_path):
    report.save(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["otherData"]["version"] == 1
    ends = {}
    for event in (event for event in trace["traceEvents"] if event["ph"] == "X"):
        open_until = ends.setdefault((event["pid"], event["tid"]), [])
        open_until[:] = [end for end in open_until if end > event["ts"] + 0.01]
        assert event["ts"] >= 0 and all(event["ts"] + event["dur"] <= end + 0.01 for end in open_until)
        open_until.append(event["ts"] + event["dur"])
    assert {event.get("cat") for event in trace["traceEvents"]} >= {"wait", "train", "map"}
    assert any(event["ph"] == "C" for event in trace["traceEvents"])


def test_another_suffix_is_refused(report, tmp_path):
    with pytest.raises(ValueError, match=r"\.html"):
        report.save(tmp_path / "report.txt")
