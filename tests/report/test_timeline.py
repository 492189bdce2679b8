import numpy as np

from sentifuse.manifests.media import Clip
from sentifuse.report.timeline import Line, Point, Timeline
from tests.browser import browsing, wait_until
from tests.fusion.corpus import EVERY_KIND
from tests.media import write_clip

HOSTILE = "</script><img src=x onerror=alert(1)> <!--"
PLAYER = "document.querySelector('video')"


def line(number, path):
    text = HOSTILE if number == 1000 else f"Line {number}"
    why = {
        "baseline": 0.0,
        "contributions": {"text": number / 100, "audio": -0.5},
        "words": [{"word": text, "effect": 1}],
    }
    points = [Point("+1", "", [np.sin(number), 1.0], why), Point("joy (60%)", "joy", [0.5, 0.7], why)]
    clip = Clip(path, 3.6 * number, 3.6 * number + 0.5)
    return Line(HOSTILE, text, clip, [] if number == 1001 else points, {"face": HOSTILE})


def test_two_hours_can_be_played_and_questioned_by_mouse_and_keyboard(tmp_path):
    path = write_clip(tmp_path / "my clips/#1 %é.wav", np.zeros(7200 * 3000, np.float32), rate=3000)
    timeline = Timeline(HOSTILE, "run", EVERY_KIND[:2], [line(number, path) for number in range(2000)])
    (saved := tmp_path / "page.html").write_text(timeline.render(saved), encoding="utf-8")
    assert saved.stat().st_size < 3 * 2**20 and str(tmp_path) not in saved.read_text(encoding="utf-8")
    with browsing(saved) as page:
        why, lines = page.locator("#explanation"), page.locator("#transcript button")
        lines.nth(1000).click()
        wait_until(page, f"{PLAYER}.paused && {PLAYER}.currentTime >= 3600.5")  # it played that line, and no more
        assert page.evaluate(f"{PLAYER}.played.start(0)") == 3600 and page.evaluate(f"{PLAYER}.currentTime") < 3603
        assert "+10.00" in why.inner_text() and "The probability of joy" in why.inner_text()
        assert (
            HOSTILE in why.inner_text() and HOSTILE in lines.nth(1000).inner_text() and not page.locator("img").count()
        )

        page.keyboard.press("ArrowDown")
        assert "Nothing to go on" in why.inner_text() and "nothing to go on" in page.locator(":focus").inner_text()
        for key in ("Shift+Tab", "End", "ArrowLeft", "+", "Enter"):
            page.keyboard.press(key)
        assert page.locator(":focus").get_attribute("aria-valuenow") == "1999" and "Line 1998" in why.inner_text()
        wait_until(page, f"{PLAYER}.currentTime > 3.6 * 1998 + 0.2")

        page.keyboard.press("-")
        (track := page.locator("#track")).click(position={"x": track.bounding_box()["width"] / 4, "y": 50})
        chosen = int(page.locator("#scroller").get_attribute("aria-valuenow")) - 1
        assert abs(chosen - 500) <= 2 and f"Line {chosen}" in why.inner_text()
        page.evaluate(f"{PLAYER}.pause()")
        page.wait_for_timeout(100)
        page.evaluate(f"{PLAYER}.currentTime = 3.6 * 7 - 0.1; {PLAYER}.play()")  # left to play, the page follows it
        wait_until(page, "document.getElementById('explanation').textContent.includes('Line 7')")

        path.unlink()
        page.reload()
        assert "can't play my clips/#1 %é.wav" in page.locator("#fault:visible").inner_text()
