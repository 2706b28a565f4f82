"""The call pages and the index page of `analyze`."""

import json
from pathlib import Path

import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

from speechbrain_ser.asr.transcriber import Transcriber
from tests.support.browser import DESKTOP_VIEWPORT, PHONE_VIEWPORT, assert_accessible, open_file, wait_until_unobscured
from tests.support.call_pages import (
    SAMPLE_CALL,
    build_analysis,
    build_rated_analysis,
    build_row,
    write_call_index,
    write_calls,
)
from tests.support.common import run_cli

pytestmark = pytest.mark.browser

TRANSCRIPT_WITH_MARKUP = '=1+1 <script>window.ran = true</script> "quoted"'


def build_dialogue(alert_lines=(41, 105)):
    """Build a call of 120 lines. The highest anger is the agent's, at line 0, and the caller's is at line 105."""
    anger_by_line = {0: 0.99, 41: 0.8, 105: 0.9}
    rows = []
    for line in range(120):
        voice = line % 2 + 1
        role = "agent" if voice == 1 else "caller"
        p_anger = anger_by_line.get(line, 0.1)
        rows.append(
            build_row(line / 5, voice, role, p_anger, role_guessed=1, duration=0.19, alert=int(line in alert_lines))
        )
    return build_analysis("dialogue", rows)


def wait_for_playback(page, seconds):
    page.wait_for_function("seconds => current?.dataset.start >= seconds", arg=seconds)


def test_ratings_are_displayed(page):
    write_calls(build_rated_analysis("positive", [(4, 4), (5, 5), (None, None)]))
    open_file(page, "positive.html")
    assert "Highest arousal: 0:02" in page.inner_text("#summary")
    expect(page.locator(".line").first).to_contain_text("arousal 4.00, valence 4.00")
    assert_accessible(page)


@pytest.mark.parametrize("viewport", [DESKTOP_VIEWPORT, PHONE_VIEWPORT], ids=["desktop", "phone"])
def test_keyboard_focus_stays_visible(page, viewport):
    write_calls(build_dialogue())
    page.set_viewport_size(viewport)
    open_file(page, "dialogue.html")
    assert "Most alarming moment: 0:21, caller (guessed), anger 90.0%" in page.inner_text("#summary")

    page.locator("audio").evaluate("player => player.playbackRate = 0")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    wait_until_unobscured(page, "#line-105.playing:focus")
    assert "Alert" in page.inner_text(".playing")

    upward_steps = [("ArrowUp", line) for line in range(118, 102, -1)]
    for key, expected_line in [("End", 119), *upward_steps, ("Home", 0), ("ArrowDown", 1)]:
        page.keyboard.press(key)
        wait_until_unobscured(page, f"#line-{expected_line}:focus")
    page.keyboard.press("Shift+Tab")
    wait_until_unobscured(page, "audio:focus-within")

    for expected_line in (41, 105):
        page.get_by_role("button", name="Next alert").press("Enter")
        wait_until_unobscured(page, f"#line-{expected_line}.playing")
        wait_until_unobscured(page, "#to-alert:focus")


def test_transcript_follows_until_user_scrolls(page):
    write_calls(build_dialogue())
    open_file(page, "dialogue.html")
    page.locator("audio").evaluate("player => player.playbackRate = 3")
    page.locator(".line").first.press("Enter")
    wait_for_playback(page, 5)
    page.locator("audio").evaluate("player => { player.pause(); player.playbackRate = 1 }")
    assert page.evaluate("scrollY") > 0
    assert page.evaluate("document.activeElement === current")
    wait_until_unobscured(page, ":focus")

    page.evaluate("player.play()")
    wait_for_playback(page, page.evaluate("player.currentTime") + 0.3)
    page.evaluate("scrollTo(0, 1e5)")
    wait_for_playback(page, page.evaluate("player.currentTime") + 0.5)
    wait_until_unobscured(page, "#line-119")

    page.get_by_label("Follow playback").uncheck()
    page.evaluate("player.currentTime = 0")
    page.wait_for_function("() => current.dataset.start < 3")
    wait_until_unobscured(page, "#line-119")


def test_index_paginates_and_restores_focus(page):
    dialogue = build_dialogue(alert_lines=())
    higher_ranked_calls = [build_analysis(f"call {index}", [build_row(0, 1, "caller", 0.9)]) for index in range(130)]
    write_calls(dialogue)
    write_call_index(dialogue, *higher_ranked_calls)
    open_file(page, "index.html")
    visible_rows = page.locator("tbody tr:visible")
    assert visible_rows.count() == 100

    page.get_by_role("button", name="Next 100").press("Enter")
    assert visible_rows.count() == 31
    wait_until_unobscured(page, "tbody :focus")

    page.get_by_label("Find a call").fill("LOG")
    expect(page.get_by_role("status")).to_have_text("1 to 1 of 1")
    page.get_by_role("link", name="0:21").click()
    wait_until_unobscured(page, "#line-105:focus")
    page.wait_for_function("() => player.currentTime === 21")

    page.get_by_role("link", name="All calls").click()
    wait_until_unobscured(page, "a[href='./dialogue.html']:focus")


def test_pages_are_accessible(page):
    labels = ["anger", "boredom", "disgust", "fear", "happiness", "neutral", "sadness", "surprise"]
    roles = ("agent", "caller", "")
    rows = []
    for index, label in enumerate(labels):
        row = build_row(3 * index, index % 3 + 1, roles[index % 3], 0.1, alert=index % 2, text="word" * 30)
        row |= {f"p_{other_label}": 0.01 for other_label in labels}
        rows.append(row | {"predicted": label, f"p_{label}": 0.93})
    rejection = {"predicted": "", "note": "no speech"} | {f"p_{label}": None for label in labels}
    rows.append(build_row(26, 1, "agent", 0) | rejection)
    long_name = "a_long_name" * 9
    analyses = [build_analysis(long_name, rows, labels=labels, synthetic=True), build_analysis("silent", [])]
    write_calls(*analyses, failures={"broken": f"/{long_name}.wav cannot be read"})
    Path("page_audio/silent.flac").unlink()

    for page_name, expected_alert_count in {"index": 0, "silent": 1, long_name: 0}.items():
        open_file(page, f"{page_name}.html")
        expect(page.get_by_role("alert")).to_have_count(expected_alert_count)
        assert_accessible(page)
    # Labels differ by pattern, not only by color.
    swatches = page.locator(".legend .swatch")
    patterns = swatches.evaluate_all("swatches => swatches.map(swatch => getComputedStyle(swatch).backgroundImage)")
    assert len(set(patterns)) == len(labels)


def test_page_seeks_and_escapes_text(page, fusion_run, tmp_path, monkeypatch):
    call_name = "=<script>a #1?"
    samples, _ = soundfile.read(SAMPLE_CALL)
    soundfile.write(f"{call_name}.wav", samples[:, 0], 8000, "GSM610")
    monkeypatch.setattr(Transcriber, "transcribe_clips", lambda _, clips: [TRANSCRIPT_WITH_MARKUP] * len(clips))
    monkeypatch.setenv("SPEECHBRAIN_SER_CACHE", str(tmp_path / "cache"))
    run_cli("analyze", fusion_run / "model", f"{call_name}.wav", output_folder="out")
    assert pd.read_csv(f"out/{call_name}.csv")["text"][0] == f"'{TRANSCRIPT_WITH_MARKUP}"
    assert pd.read_csv("out/index.csv")["call"][0] == f"'{call_name}"

    open_file(page, "out/index.html")
    page.get_by_role("link", name=call_name).click()
    page.locator(".line").nth(2).click()
    page.locator(".line.playing").wait_for()
    current_time, duration = page.evaluate("[player.currentTime, player.duration]")
    segment = json.loads(Path(f"out/{call_name}.json").read_text())["segments"][2]
    assert segment["start"] <= current_time < segment["stop"] < duration

    assert page.inner_text("h1") == call_name
    assert TRANSCRIPT_WITH_MARKUP in page.locator(".line").nth(2).inner_text()
    assert page.evaluate("window.ran") is None
    page.get_by_role("link", name="All calls").click()
    expect(page.get_by_role("link", name=call_name)).to_be_focused()
