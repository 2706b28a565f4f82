"""The ASR and emotion stages, which `analyze`, streams and the server share."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.context import join_context_turns
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.prediction import Prediction


class TurnClassifier(Protocol):
    """The members of `EmotionClassifier` that streams and the call pipeline use."""

    @property
    def reads_text(self) -> bool:
        """Whether the model needs transcripts."""

    @property
    def max_turn_seconds(self) -> float:
        """Duration above which a turn is split."""

    def create_context_buffer(self) -> deque[str]:
        """Return an empty buffer whose `maxlen` is the number of preceding turns that the model reads."""

    def transcribe_clips(self, clips: Sequence[Samples], use_cache: bool, /) -> list[str]:
        """Return the transcripts of 16 kHz `clips`. With `use_cache`, they are also cached on disk."""

    def classify_utterances(self, utterances: Sequence[Utterance], /) -> list[Prediction]:
        """Return one prediction for each of `utterances`."""


@dataclass(frozen=True)
class PendingTurn:
    """A segment that is queued for classification, with the inputs of the model.

    Attributes
    ----------
    segment : Segment
        The turn.
    samples : Samples
        Its audio at 16 kHz. For a turn in progress, only the most recent part.
    context : deque[str]
        The transcripts of the preceding turns. All turns of one call share this buffer.
    final : bool
        Whether `EmotionStage` appends the transcript to `context`. False for a turn that will be classified again.
    """

    segment: Segment
    samples: Samples = field(repr=False)
    context: deque[str] = field(repr=False)
    final: bool = True


class TurnStage(Protocol):
    """A stage that processes turns in batches, and adds its results to their segments."""

    def run(self, turns: Sequence[PendingTurn]) -> list[PendingTurn]:
        """Return `turns` in the same order, with updated segments."""


@dataclass(frozen=True)
class AsrStage:
    """Transcribes turns, if the model reads text or if transcripts are requested.

    Attributes
    ----------
    classifier : TurnClassifier
        Provides the ASR model.
    always_transcribe : bool
        Whether to transcribe even if the emotion model reads no text.
    use_cache : bool
        Whether to cache the transcripts on disk.
    """

    classifier: TurnClassifier
    always_transcribe: bool = False
    use_cache: bool = False

    def run(self, turns: Sequence[PendingTurn]) -> list[PendingTurn]:
        """Return `turns` with `segment.text` set, or unchanged if no transcript is needed."""
        if not (self.always_transcribe or self.classifier.reads_text):
            return list(turns)
        transcripts = self.classifier.transcribe_clips([turn.samples for turn in turns], self.use_cache)
        return [
            replace(turn, segment=replace(turn.segment, text=transcript))
            for turn, transcript in zip(turns, transcripts, strict=True)
        ]


@dataclass(frozen=True)
class EmotionStage:
    """Runs the emotion model of `classifier` on turns, each with its dialogue context."""

    classifier: TurnClassifier

    def run(self, turns: Sequence[PendingTurn]) -> list[PendingTurn]:
        """Return `turns` with `segment.prediction` set. They may belong to several calls, each in time order."""
        utterances = []
        for turn in turns:
            utterances.append(Utterance(turn.samples, turn.segment.text, join_context_turns(turn.context)))
            if turn.final:
                turn.context.append(turn.segment.text)
        predictions = self.classifier.classify_utterances(utterances)
        return [
            replace(turn, segment=replace(turn.segment, prediction=prediction))
            for turn, prediction in zip(turns, predictions, strict=True)
        ]


def classify_turns(
    classifier: TurnClassifier, turns: Sequence[PendingTurn], transcribe: bool = False
) -> list[PendingTurn]:
    """Run the ASR stage and then the emotion stage, and write nothing to disk.

    Arguments
    ---------
    classifier : TurnClassifier
        The model.
    turns : Sequence[PendingTurn]
        Turns of one or several calls, each call in time order.
    transcribe : bool
        Whether to transcribe even if the model reads no text.

    Returns
    -------
    list[PendingTurn]
        `turns` in the same order, with `segment.text` and `segment.prediction` set.
    """
    transcribed_turns = AsrStage(classifier, always_transcribe=transcribe).run(turns)
    return EmotionStage(classifier).run(transcribed_turns)
