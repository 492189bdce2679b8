"""How quickly a long timeline's page answers, in Chromium."""

import shutil
import statistics
import time
from pathlib import Path

import numpy as np

from sentifuse.manifests.media import Clip
from sentifuse.report.timeline import Line, Point, Timeline
from sentifuse.targets.base import Target

UTTERANCES, SECONDS_EACH, WORDS_EACH, TRIES = 2000, 3.6, 12, 20
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def write_page(page: Path, recording: Path, target: Target) -> None:
    """Two hours of made-up predictions of a score, each with its explanation."""
    rng, lines = np.random.default_rng(0), []
    for start in SECONDS_EACH * np.arange(UTTERANCES):
        words = [{"word": f"word{n}", "effect": effect} for n, effect in enumerate(rng.normal(size=WORDS_EACH))]
        parts = {part: rng.normal() for part in ("text", "audio", "face", "context")}
        seeds = rng.normal(sum(parts.values()), 0.2, 5).tolist()
        point = Point(f"{np.mean(seeds):+.2f}", "", seeds, {"baseline": 0.0, "contributions": parts, "words": words})
        text = " ".join(word["word"] for word in words)
        lines.append(Line("", text, Clip(recording, start, start + SECONDS_EACH - 0.5), [point], {}))
    page.write_text(Timeline("Two hours", "run", [target], lines).render(page), encoding="utf-8")


def time_page(path: Path) -> None:
    """Each time runs until the next frame has been drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        actions = {
            "opening": lambda n: page.goto(path.as_uri()),
            "a click on the chart": lambda n: page.mouse.click(box["x"] + box["width"] * n / TRIES + 5, box["y"] + 50),
            "an arrow key": lambda n: page.keyboard.press("ArrowDown"),
            "zooming": lambda n: page.keyboard.press("+" if n % 10 < 5 else "-"),
        }
        for name, action in actions.items():
            seconds = []
            for number in range(TRIES):
                started = time.perf_counter()
                action(number)
                page.evaluate(PAINTED)
                seconds.append(time.perf_counter() - started)
            box = page.locator("#scroller").bounding_box()
            chosen = page.locator("#scroller").get_attribute("aria-valuenow")
            print(f"{name}: median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s; at line {chosen}")
