"""The models that `fetch` loads. tests/integration/test_offline.py tests the downloads."""

from speechbrain_ser.experiments import fetching
from tests.support.common import PAPER_RECIPE, build_arguments


def test_each_model_is_loaded_once(monkeypatch):
    loaded_dependencies = []
    monkeypatch.setattr(fetching, "_load_dependency", loaded_dependencies.append)
    overrides = build_arguments(speech_encoder="test/speech", text_encoder="test/text", asr_model="test/asr")
    fetching.fetch_models([PAPER_RECIPE, "CEMO"], overrides)
    assert loaded_dependencies == [
        ("speech", "test/speech"),
        ("text", "test/text"),
        ("asr", "test/asr"),
        ("speaker", "the speaker encoder"),
    ]
