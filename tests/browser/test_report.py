"""The HTML report in a real Chromium. Screenshots are left in pytest's temporary folder."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\">'\x1b[31m"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "put chromium on PATH, or name it in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser, cli, tmp_path):
    """Open a case's report offline. It may log no error, and ask for nothing but itself."""
    errors, requests, pages = [], [], []

    def run(case, width=1100, **options):
        assert cli("report", case, "--out", "report.html").returncode == 0
        page = browser.new_page(offline=True, viewport={"width": width, "height": 600}, **options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        pages.append(page)
        return page

    yield run
    pages[0].screenshot(path=tmp_path / "report.png", full_page=True)
    pages[0].close()
    assert (errors, requests) == ([], [(tmp_path / "report.html").as_uri()])


@pytest.fixture
def wrong_read(root):
    """A case that fails on a wrong read, in which there is much to draw."""
    return root / "stateful_tests" / "regressions" / "lora-ignored.json"


def shown(page):
    return page.locator("article:visible")


def test_it_opens_at_the_failure_and_names_the_writer_and_the_reader(open_report, wrong_read):
    step = shown(open_report(wrong_read))
    expect(step.locator(".failure")).to_contain_text("This breaks right-kv")
    expect(step.locator(".failure tr", has_text="Who wrote")).to_contain_text("A")
    expect(step.locator(".failure tr", has_text="Who reads")).to_contain_text("B")
    expect(step.locator(".pool .wrong")).to_be_visible()
    expect(step.locator(".requests .wrong")).to_be_visible()
    expect(step.locator(".tree .node").first).to_be_visible()


def test_the_keyboard_steps_through_it(open_report, wrong_read):
    page = open_report(wrong_read)
    last = page.locator("nav a").count()
    moves = [("Home", 1), ("ArrowLeft", 1), ("ArrowRight", 2), ("End", last), ("ArrowRight", last)]
    for key, step in moves:
        page.keyboard.press(key)
        expect(shown(page)).to_have_id(f"step-{step}")
        expect(page.locator("nav a").nth(step - 1)).to_have_attribute("aria-current", "step")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(shown(page)).to_have_id("step-1")
    expect(shown(page).locator(".failure")).to_have_count(0)


def test_a_hang_shows_its_stuck_stack(open_report, regression):
    page = open_report(regression("clear-hang"), color_scheme="dark")
    expect(shown(page).locator(".stack")).to_contain_text("in clear")
    page.keyboard.press("Home")
    expect(shown(page).locator(".tree .root")).to_have_count(1)


def test_without_scripts_every_step_shows(open_report, wrong_read):
    page = open_report(wrong_read, java_script_enabled=False)
    assert shown(page).count() == page.locator("nav a").count() > 1


def test_it_fits_a_phone(open_report, wrong_read):
    page = open_report(wrong_read, width=380)
    assert page.locator("html").evaluate("html => html.scrollWidth") <= 380


def test_a_hostile_scope_stays_text(open_report, regression, tmp_path):
    case = json.loads(regression("clear-hang").read_text())
    case["ops"][0]["scope"] = {"salt": HOSTILE}
    (tmp_path / "case.json").write_text(json.dumps(case))
    page = open_report("case.json")
    expect(page.locator("nav")).to_contain_text("</script><img src=x")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.title() != "owned"
