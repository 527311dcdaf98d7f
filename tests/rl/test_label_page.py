"""The page of `gpil label`, in Chromium."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from carrying import stored
from PIL import Image

from gpil_data import dataset_info
from gpil_data.episodes import Origin
from gpil_models.labelling.events import Events
from gpil_models.labelling.pile import Curves, Label, unjudged
from gpil_rl.labelling.judging import Labelled
from gpil_rl.labelling.page import render

CHROMIUM = shutil.which("chromium")
MARKUP = '</script><img src=x onerror="document.title=1"><!--'
RAMP = np.linspace(0, 1, 11)
GOOD = Label(
    curves=Curves(progress=RAMP, uncertainty=RAMP / 10, rewards=np.diff(RAMP)),
    events=Events((0, 10), [(2, 4)], [], 10),
    score=1.0,
    verdict="keep",
    reason="ends like the others",
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser):
    """Opens the page of these episodes. It must log no error and ask for no other file."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def opened(dataset_id, episodes):
        Path("index.html").write_text(render(dataset_info(dataset_id), episodes, [MARKUP]), "utf-8")
        page.goto(Path("index.html").resolve().as_uri())
        return page

    yield opened
    page.close()
    assert not complaints


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_2000_episodes_sort_and_filter_and_names_stay_text(opened):
    episodes = [
        Labelled(at, Origin(at, f"take {at}", "ab"[at % 2]), replace(GOOD, score=1 - at / 4000))
        for at in range(2000)
    ]
    episodes[7] = Labelled(7, Origin(7, MARKUP, MARKUP), unjudged(0, "failure", "has only one frame"))
    episodes[8] = Labelled(8, Origin(8), unjudged(5, "keep", "is not judged"))
    page = opened(stored([RAMP[:, None]]), episodes)
    assert column(page, 1) == ["7", *map(str, range(1999, 1950, -1))]
    assert column(page, 2)[0] == MARKUP * 2 and page.text_content("#summary li") == MARKUP
    assert page.locator("img").count() == 0 and page.title().startswith("lab/pile-v0")

    page.click("#next")
    assert column(page, 1)[0] == "1950" and page.text_content("#count") == "51 to 100 of 2000"
    page.click("th:has-text('Score')")
    assert column(page, 1)[:8] == ["0", "1", "2", "3", "4", "5", "6", "9"]
    page.select_option("#task", "b")
    page.fill("#search", "TAKE 199")
    assert column(page, 1) == ["199", "1991", "1993", "1995", "1997", "1999"]
    page.select_option("#verdict", "failure")
    assert page.text_content("#count") == "No episode matches"


def test_the_frame_follows_the_cursor(opened):
    brightening = np.broadcast_to(np.uint8(250 * RAMP)[:, None, None, None], (11, 32, 48, 3))
    page = opened(stored([brightening]), [Labelled(0, Origin(0), GOOD)])

    def brightness():
        return np.median(Image.open(io.BytesIO(page.locator(".plot img").screenshot())).convert("L"))

    assert brightness() == pytest.approx(250, abs=5)
    box = page.locator(".plot svg").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 5)
    assert page.text_content(".plot small") == "step 3, progress 0.30"
    assert brightness() == pytest.approx(75, abs=5)
