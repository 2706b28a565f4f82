"""The call pipeline: VAD, diarization, ASR and emotion recognition on a complete recording."""

from collections.abc import Sequence

from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.audio.chunked_reader import read_chunks
from speechbrain_ser.audio.errors import AudioError
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.diarization.crosstalk import detect_crosstalk
from speechbrain_ser.diarization.stage import DiarizationStage
from speechbrain_ser.inference.stages import AsrStage, EmotionStage, PendingTurn, TurnClassifier, TurnStage
from speechbrain_ser.vad.stage import VadStage


class CallPipeline:
    """Converts a recording to segments with speakers, transcripts and predictions.

    Arguments
    ---------
    classifier : TurnClassifier
        The model, usually an `EmotionClassifier`.
    options : CallOptions or None
        The options of the stages. None selects the defaults.

    Attributes
    ----------
    vad : VadStage
        Finds the turns. Like every stage, it may be replaced by an object with the same `run` method.
    diarization : DiarizationStage
        Splits the turns at speaker changes, and sets `voice`, `role` and `role_guessed`.
    asr : TurnStage or None
        Sets `text`. None skips the stage.
    emotion : TurnStage
        Sets `prediction`.

    Examples
    --------
    >>> options = CallOptions(speaker_count=2, vad=VadOptions(min_silence_duration_ms=500))
    >>> pipeline = CallPipeline(EmotionClassifier("starter"), options)
    >>> segments = pipeline.run(Recording("call.wav"))
    """

    def __init__(self, classifier: TurnClassifier, options: CallOptions | None = None) -> None:
        self.classifier = classifier
        self.options = options or CallOptions()
        self.vad = _create_vad_stage(self.options, classifier.max_turn_seconds)
        self.diarization = DiarizationStage(self.options.diarization, self.options.speaker_count)
        self.asr: TurnStage | None = AsrStage(classifier, always_transcribe=self.options.transcribe, use_cache=True)
        self.emotion: TurnStage = EmotionStage(classifier)

    def run(self, recording: Recording) -> list[Segment]:
        """Return the classified segments of `recording`, sorted by start time and channel."""
        segments = _find_segments(recording, self.options.channels, self.vad, self.diarization)
        context = self.classifier.create_context_buffer()
        classified_segments = []
        # Chunks bound the memory use, and both stages share one read of the audio.
        for chunk in read_chunks(segments, "Classifying", recording.read_segment):
            if chunk.errors:
                raise AudioError(next(iter(chunk.errors.values())))
            turns = [PendingTurn(segments[index], samples, context) for index, samples in chunk.clips.items()]
            if self.asr is not None:
                turns = self.asr.run(turns)
            classified_segments += [turn.segment for turn in self.emotion.run(turns)]
        return classified_segments


def diarize_call(recording: Recording, options: CallOptions, max_turn_seconds: float) -> list[Segment]:
    """Run only the VAD and diarization stages, which need no emotion model.

    Arguments
    ---------
    recording : Recording
        The audio of the call.
    options : CallOptions
        The options of both stages.
    max_turn_seconds : float
        Duration above which a turn is split.

    Returns
    -------
    list[Segment]
        The segments, sorted by start time and channel, with `voice`, `role` and `role_guessed` set.
    """
    vad = _create_vad_stage(options, max_turn_seconds)
    diarization = DiarizationStage(options.diarization, options.speaker_count)
    return _find_segments(recording, options.channels, vad, diarization)


def _create_vad_stage(options: CallOptions, max_turn_seconds: float) -> VadStage:
    crosstalk_detector = detect_crosstalk if options.diarization.remove_crosstalk else None
    return VadStage(options.vad, max_turn_seconds, crosstalk_detector)


def _find_segments(
    recording: Recording, requested_channels: Sequence[int] | None, vad: VadStage, diarization: DiarizationStage
) -> list[Segment]:
    """Run `vad` and `diarization` on `recording`, and return the segments on `requested_channels`."""
    segments = vad.run(recording, _select_vad_channels(recording, requested_channels))
    segments = diarization.run(recording, segments)
    if not requested_channels:
        return segments
    return [segment for segment in segments if segment.channel in requested_channels]


def _select_vad_channels(recording: Recording, requested_channels: Sequence[int] | None) -> Sequence[int]:
    """Validate `requested_channels`, and return the channels of `recording` that VAD must process."""
    if not requested_channels:
        return recording.active_channels
    for channel in requested_channels:
        recording.check_channel(channel)
    if len(recording.active_channels) == 1:
        return requested_channels
    # Crosstalk detection and role assignment also need the active channels that were not requested.
    return sorted({*recording.active_channels, *requested_channels})
