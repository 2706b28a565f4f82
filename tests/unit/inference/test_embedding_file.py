"""`predict --embeddings`."""

from pathlib import Path

import numpy as np
import soundfile

from speechbrain_ser import EmotionClassifier, cli


def test_embeddings_follow_the_rows_of_the_predictions(speech_run, tones_are_speech):
    for name, frequency in {"silent": 0.0, "low": 0.1, "high": 0.3}.items():
        soundfile.write(f"{name}.wav", 0.1 * np.sin(frequency * np.arange(8000)), 16000)
    Path("clips.csv").write_text("ID,wav\nempty,\n007,high.wav\nquiet,silent.wav\ncolère,low.wav\n", encoding="utf-8")
    arguments = ["predict", str(speech_run / "model"), "clips.csv", "--output=out.csv", "--embeddings=new/out.npz"]
    assert cli.main(arguments) == 1  # the first row has an error

    with np.load("new/out.npz", allow_pickle=False) as arrays:
        assert arrays["ID"].tolist() == ["empty", "007", "quiet", "colère"]
        embeddings = arrays["embeddings"]
    assert np.isnan(embeddings[[0, 2]]).all()
    classifier = EmotionClassifier(speech_run / "model")
    expected = [classifier.classify_file(name).embedding for name in ("high.wav", "low.wav")]
    np.testing.assert_allclose(embeddings[[1, 3]], expected, atol=1e-4)


def test_foreign_file_is_not_overwritten(speech_run, table, run_cli_expecting_error):
    Path("mine.npz").write_bytes(b"mine")
    for path, message in {"mine.npz": "is not from `predict`", "out.npy": "must name a .npz"}.items():
        assert message in run_cli_expecting_error(
            "predict", speech_run / "model", table, output="a.csv", embeddings=path
        )
