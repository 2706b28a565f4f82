"""Call analysis, streaming and ASR on CUDA.

These tests have not been run on a GPU yet. Their tolerances derive from bf16 on a CPU.
"""

import pandas as pd
import pytest
import soundfile
import torch

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.asr.whisper_decoder import WhisperDecoder
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.models.runtime import Runtime
from tests.support.common import SAMPLE_DIRECTORY, run_cli
from tests.support.streams import assert_events_match_rows, collect_final_events, split_randomly

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
CALL_PATH = SAMPLE_DIRECTORY / "synthetic_01.flac"
# On a CPU, bf16 changes these windows' mean log-probability by at most 0.06. The tolerance is twice that.
LOG_PROBABILITY_TOLERANCE = 0.12


def transcribe_sample_windows(runtime, beam_count):
    samples = read_audio(Segment(str(CALL_PATH), channel=0))
    decoder = WhisperDecoder("openai/whisper-tiny", "fr", runtime, "asr_model", beam_count)
    return decoder.transcribe_windows([samples[:32_000], samples[32_000:80_000]])


def test_analysis_and_stream_match_cpu(speech_run):
    samples, sample_rate = soundfile.read(CALL_PATH, always_2d=True)
    soundfile.write("channel.wav", samples[:, 0], sample_rate)
    classifier = EmotionClassifier(speech_run / "model", device="cuda", precision="fp32")
    chunks = split_randomly(soundfile.read("channel.wav")[0], 5000)
    events = collect_final_events(classifier.stream(sample_rate=sample_rate), chunks)
    for device in ("cpu", "cuda"):
        run_cli("analyze", speech_run / "model", "channel.wav", output_folder=device, device=device, precision="fp32")
        assert_events_match_rows(events, pd.read_csv(f"{device}/channel.csv"))


@pytest.mark.parametrize("beam_count", [1, 3])
@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_transcripts_match_cpu(beam_count, precision):
    cpu_hypotheses = transcribe_sample_windows(Runtime.select("cpu", "fp32"), beam_count)
    gpu_hypotheses = transcribe_sample_windows(Runtime.select("cuda", precision), beam_count)
    for expected, actual in zip(cpu_hypotheses, gpu_hypotheses, strict=True):
        assert actual.mean_log_probability == pytest.approx(
            expected.mean_log_probability, abs=LOG_PROBABILITY_TOLERANCE
        )
        if precision == "fp32":
            assert actual.text == expected.text
