"""Pages are true and legible, as measured in a browser on a laptop and on a phone."""

from dataclasses import replace

import pytest

from duraspec import outbox
from duraspec.conformance import PythonTarget, Specification, conform
from duraspec.histories import Options, check_history
from duraspec.report import write_page, write_site
from duraspec.report._pages._timeline import Span, Timeline
from duraspec.testing import simulate
from duraspec.verify import verify
from tests.support import ROOT, require
from tests.support.browser import opened
from tests.support.diagrams import FOLDER, SUBJECTS
from tests.testing.bugs import a_query_that_believes_not_found

LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 390, "height": 844}}
OPEN_ALL = "document.querySelectorAll('details.story').forEach((each) => (each.open = true))"

SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
  .filter((each) => !each.children.length && each.textContent.trim() && each.checkVisibility())
  .filter((each) => each.tagName !== "title")
  .map((each) => parseFloat(getComputedStyle(each).fontSize) * (each.getScreenCTM?.().a ?? 1)))"""
OVERLAPPING_BOXES = """() => [...document.querySelectorAll(".timeline, svg")].flatMap((parent) => {
  const boxes = [...parent.querySelectorAll("span, .node > path:first-child")];
  const meet = (a, b) =>
    a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const spills = (box) => box.tagName === "SPAN" && box.scrollWidth > box.clientWidth + 1;
  const frames = boxes.map((each) => each.getBoundingClientRect());
  return boxes
    .filter((box, n) => spills(box) || frames.some((other) => meet(frames[n], other)))
    .map((box) => box.parentNode.textContent);
})"""
OVERLAPPING_LABELS = """() => {
  const texts = [...document.querySelectorAll("text")].map((text) => {
    const { x, y, width, height } = text.getBBox(); // higher than the letters
    return { text, left: x + 1, right: x + width - 1, top: y + 4, bottom: y + height - 3 };
  });
  const dots = [...document.querySelectorAll(".edge path")].flatMap((path) =>
    Array.from({ length: path.getTotalLength() / 6 }, (_, step) => {
      const { x, y } = path.getPointAtLength(6 * step);
      return { left: x, right: x, top: y, bottom: y };
    }));
  const meet = (a, b) =>
    a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return texts
    .filter((a) => [...texts, ...dots].some((b) => meet(a, b)))
    .map((a) => a.text.textContent);
}"""
WIDTH_OF_A_THOUSAND_POINT_N = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.font = "1000px Helvetica";
  return Math.round(context.measureText("n").width);
}"""
IS_IN_SIGHT = """(element) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def takes_any_token(delivery, command):
    lease = delivery and getattr(delivery.stage, "lease", None)
    if lease and hasattr(command, "attempt_token"):
        command = replace(command, attempt_token=lease.attempt_token)
    return outbox.step(delivery, command)


@pytest.fixture(scope="module")
def unfenced():
    faulty = replace(outbox.MACHINE, step=takes_any_token)
    run = conform(PythonTarget(lambda: Specification(faulty)), "outbox", phases=["tour"])
    assert not any(each.name.endswith("/error") for each in run.failures)
    return replace(run, implementation="unfenced")


@pytest.fixture(scope="module")
def checkout():
    return verify("saga", definition=ROOT / "examples" / "checkout.toml")


@pytest.fixture(scope="module")
def site(tmp_path_factory, browser, unfenced, checkout):
    options = Options(key="id", event="event", token="token", where={"msg": "delivery"})
    history = check_history("outbox", ROOT / "examples" / "leases.log", options)
    simulation = replace(simulate(a_query_that_believes_not_found), scenario="simulation")
    results = [each.to_json() for each in (unfenced, checkout, history, simulation)]
    return write_site(tmp_path_factory.mktemp("site"), machines=["outbox"], results=results).parent


def test_on_a_laptop_no_boxes_overlap_and_all_text_has_11_px(browser, site):
    for path in site.iterdir():
        with opened(browser, path, **LAPTOP) as page:
            page.evaluate(OPEN_ALL)
            assert page.evaluate(OVERLAPPING_BOXES) == [], path.name
            assert page.evaluate(SMALLEST_TEXT) >= 11, path.name
            assert page.evaluate("document.documentElement.scrollWidth") <= 1366, path.name


def test_those_measures_notice_a_planted_fault(browser, site):
    with opened(browser, site / "verification-of-checkout-toml.html", **LAPTOP) as page:
        page.locator(".timeline span").first.evaluate("(box) => box.after(box.cloneNode(true))")
        page.locator("svg").evaluate("(svg) => (svg.style.width = '400px')")
        assert page.evaluate(OVERLAPPING_BOXES) != []
        assert page.evaluate(SMALLEST_TEXT) < 11


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(browser, site):
    for path in site.iterdir():
        with opened(browser, path, **PHONE) as page:
            page.evaluate(OPEN_ALL)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
            assert page.evaluate(OVERLAPPING_BOXES) == [], path.name
            assert all(each.bounding_box()["width"] <= 390 for each in page.locator("svg").all())
            ink = "getComputedStyle(document.body).color"
            light = page.evaluate(ink)
            page.emulate_media(color_scheme="dark")
            assert page.evaluate(ink) != light
            page.emulate_media(media="print")
            assert page.evaluate(ink) == light


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_diagram_and_the_step_stay_in_sight_while_stepping(browser, site, screen):
    with opened(browser, site / "verification-of-checkout-toml.html", **screen) as page:
        story = page.locator(".story", has_text="compensated after ship was rejected")
        story.locator("summary").first.click()
        story.locator(".step").first.click()
        for _ in range(story.locator(".step").count()):
            assert page.locator("svg .node.lit").evaluate(IS_IN_SIGHT)
            assert story.locator(".current .step").evaluate(IS_IN_SIGHT)
            assert page.evaluate(SMALLEST_TEXT) >= 11
            page.keyboard.press("ArrowRight")


def test_on_a_phone_the_failures_are_in_sight(browser, site):
    with opened(browser, site / "unfenced.html", **PHONE) as page:
        assert page.locator("td[data-label=Failed]").evaluate(IS_IN_SIGHT)


def test_every_listed_failures_edge_is_marked(browser, site, unfenced):
    failed = {tuple(each.name.split("/")[2:4]) for each in unfenced.failures}
    assert {("claimed", "begin"), ("attempting", "settle"), ("attempting", "heartbeat")} <= failed
    with opened(browser, site / "unfenced.html") as page:
        for number, edge in enumerate(outbox.MACHINE.edges):
            look = page.locator(f"svg [data-edge=e{number}]").get_attribute("class")
            assert ("failed" in look) == ((edge.source, edge.command) in failed), edge
        for story in page.locator(".story").all():
            parts = story.get_attribute("data-parts").split()
            assert any(page.locator(f"svg .failed[data-edge={each}]").count() for each in parts)


def test_a_workflows_page_draws_its_steps_one_after_another(browser, site):
    with opened(browser, site / "verification-of-checkout-toml.html") as page:
        assert {"execute charge", "compensate reserve"} <= {
            *page.locator("text").all_text_contents()
        }
        page.evaluate(OPEN_ALL)
        timelines = page.locator(".timeline").evaluate_all(
            """(all) => all.map((each) => [...each.querySelectorAll("span:has(small)")]
              .map((box) => box.getBoundingClientRect()).map((box) => [box.left, box.right]))"""
        )
        assert len(timelines) > 20
        for boxes in timelines:
            sides = [side for box in sorted(boxes) for side in box]
            assert sides == sorted(sides)
        story = page.locator(".story", has_text="compensated after reserve was cancelled")
        assert story.locator(".timeline small").first.inner_text() == "timed out"


def test_only_spans_that_overlapped_share_a_column_and_those_never_share_a_row():
    spans = [Span("a", 0, 2, "first"), Span("a", 2, 2, "instant"), Span("a", 2, 5, "next")]
    first, instant, following, during = Timeline([*spans, Span("a", 3, 4, "during")]).spans
    assert first.columns[1] <= instant.columns[0] < instant.columns[1] <= following.columns[0]
    assert following.columns[0] < during.columns[0] < following.columns[1]
    assert [each.row for each in (first, instant, following, during)] == [1, 1, 1, 2]


def test_a_simulation_has_its_faults_a_timeline_and_a_story(browser, site):
    with opened(browser, site / "simulation.html") as page:
        assert "AssertionError" in page.locator("#failure").inner_text()
        assert "Left with an operator" in page.locator(".figures").inner_text()
        assert "later" in page.locator(".gap").first.inner_text()
        page.locator(".step").last.click()
        page.locator("#faults a").first.click()
        assert "TimeoutError" in page.locator(".current").inner_text()
        assert "late" in page.locator(".timeline .failed.lit").inner_text()


def test_a_page_gives_up_detail_to_stay_under_2_mb(checkout, tmp_path):
    [machine] = checkout.machines
    endings = [
        replace(each, name=f"{each.name} {n}") for n in range(12) for each in machine.endings
    ]
    long = replace(checkout, machines=(replace(machine, endings=tuple(endings)),))

    html = write_page(long.to_json(), tmp_path).read_text("utf-8")
    assert len(html.encode()) <= 2_000_000
    assert html.count('<details class="story') == len(endings)


def test_nothing_overlaps_in_the_committed_diagrams(browser):
    with opened(browser, FOLDER / "fault.svg") as page:
        require(page.evaluate(WIDTH_OF_A_THOUSAND_POINT_N) == 556, "a font as wide as Helvetica")
        page.locator("text").first.evaluate("(text) => text.after(text.cloneNode(true))")
        assert page.evaluate(OVERLAPPING_LABELS) != []
        found = {}
        for name in SUBJECTS:
            page.goto((FOLDER / f"{name}.svg").as_uri())
            found[name] = page.evaluate(OVERLAPPING_LABELS)
    assert found == {name: [] for name in SUBJECTS}
