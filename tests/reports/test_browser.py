"""The page in headless Chromium."""

import shutil

import pytest
from written_records import episode, failed, hostile_episode, law, write

from boxlab.reports.runs.exports import save_page
from boxlab.reports.runs.report import Contents

pytestmark = pytest.mark.slow

CURVES = {
    "line": (0.5, {"axes": {"t": [0.0, 0.5, 2.0]}, "eig": [0, 1, 2]}),
    "list": (1, {"axes": {"who": [0, 1, 2]}, "eig": [0, 1, 2]}),
    "map": ({"b": 0, "a": 1}, {"axes": {"a": [0, 1], "b": [0, 1]}, "eig": [[0, None], [1, 2]]}),
    "ranks": ([1, 2, 3], {"axes": {}, "eig": [0, 1, 2]}),
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium")
    folder = tmp_path_factory.mktemp("runs")
    for name, (design, curve) in CURVES.items():
        events = episode(name, gains=(1.0,))
        events[3] |= {"design": design, "curve": curve, "best_design": design, "best_eig": 1.0}
        write(folder, events)
    odd = episode("odd")
    odd[3]["curve"] = "of another form"
    write(folder, odd, failed(episode("retried"), "Old news.") + episode("retried"))
    write(folder, hostile_episode(), failed(law("x", None), "No key."))
    write(folder, *(law(str(problem), problem < 9) for problem in range(40)))
    address = save_page(Contents([folder]), folder / "report.html").as_uri()
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        page.trouble, page.address = [], address
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: page.trouble.append(what))
        page.on("request", lambda sent: sent.url == address or page.trouble.append(sent.url))
        yield page


@pytest.fixture
def page(opened):
    opened.goto(opened.address)
    yield opened
    assert opened.trouble == []


def open_first(page, **chosen):
    for key, option in chosen.items():
        page.select_option(f"select[aria-label={key}]", **option)
    page.locator(".episode > summary").first.click()
    page.locator(".opened").wait_for()
    return page.locator(".opened")


def test_figures_load_and_nothing_spills_off_a_narrow_screen(page):
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 3
    assert all(widths)
    page.set_viewport_size({"width": 360, "height": 700})
    open_first(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1200, "height": 700})


def test_hostile_text_is_inert(page):
    view = open_first(page, env={"index": 1})
    for _ in range(2):
        page.evaluate("document.querySelectorAll('.opened details').forEach(d => d.open = true)")
        page.wait_for_timeout(200)
    for place in (".turn.reply", "pre.python", ".facts li", ".cautions li", ".curves", "td.lines"):
        assert view.locator(place, has_text="<script>window.hit=1</script>").count(), place
    assert page.evaluate("window.hit") is None
    assert page.locator("img[onerror]").count() == view.locator("script, img").count() == 0


def test_each_kind_of_design_is_drawn_on_its_curve(page):
    # The panel spans 36 to 208 across, and 126 to 24 upwards.
    spots = {"line": (79, 75), "list": (122, 75), "map": (165, 100.5), "ranks": (122, 75)}
    for name, spot in spots.items():
        view = open_first(page, agent={"label": f"{name} budget=1"})
        chosen = view.locator(".curves circle.chosen")
        assert tuple(float(chosen.get_attribute(key)) for key in ("cx", "cy")) == spot
        assert "Count the frogs." in view.inner_text()


def test_the_list_filters_and_opens_the_last_attempt(page):
    assert page.locator(".episode").count() == 30
    page.get_by_role("button", name="Show more").click()
    assert page.locator(".episode").count() == 48
    retried = open_first(page, agent={"label": "retried budget=2"}).inner_text()
    assert "attempt 2" in retried
    assert "Old news." not in retried
    assert "unknown form" in open_first(page, agent={"label": "odd budget=2"}).inner_text()
    failure = open_first(page, agent={"index": 0}, outcome={"label": "failed"})
    assert "No key." in failure.inner_text()
    page.select_option("select[aria-label=outcome]", label="solved")
    assert page.locator(".episode").count() == 9
