"""The settings digest that decides whether a stored call is analysed again."""

from types import SimpleNamespace

import pytest

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.worker import compute_settings_digest
from speechbrain_ser.storage.atomic import compute_digest
from speechbrain_ser.vad.options import VadOptions

CLASSIFIER = SimpleNamespace(fingerprint="model", reads_text=False, keep_non_speech=False, expected_class_priors=None)


@pytest.mark.parametrize(
    ("options", "stored_values"),
    [
        (CallOptions(), ["model", None, None, False, None]),
        (CallOptions(channels=[1], speaker_count=2), ["model", [1], None, False, None, 2]),
    ],
)
def test_digest_keeps_stored_layout(options, stored_values):
    assert compute_settings_digest(CLASSIFIER, options) == compute_digest(stored_values)


def test_vad_options_change_digest():
    options = CallOptions(vad=VadOptions(min_silence_duration_ms=500))
    assert compute_settings_digest(CLASSIFIER, options) != compute_settings_digest(CLASSIFIER, CallOptions())
