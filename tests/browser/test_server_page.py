"""The server's interactive API page."""

import pytest
from playwright.sync_api import expect

from speechbrain_ser import EmotionClassifier
from tests.support.browser import assert_accessible
from tests.support.common import SAMPLE_DIRECTORY
from tests.support.server import run_server

pytestmark = pytest.mark.browser


def test_form_sends_requests_only_to_server(browser, speech_run):
    request_urls = []
    with run_server(EmotionClassifier(speech_run / "model"), "secret") as server, browser.new_context() as context:
        base_url = str(server.http.base_url)
        page = context.new_page()
        page.on("request", lambda request: request_urls.append(request.url))
        page.goto(f"{base_url}/docs")
        page.get_by_label("Token").fill("secret")
        form = page.locator("[data-path=predict]")
        form.get_by_label("Audio file").set_input_files(SAMPLE_DIRECTORY / "synthetic_01.flac")
        form.get_by_label("channel").fill("left")
        form.locator("button").click()
        expect(form.get_by_role("status")).to_contain_text('"probabilities"', timeout=60_000)
        assert all(url.startswith(base_url) for url in request_urls)
        assert_accessible(page)
