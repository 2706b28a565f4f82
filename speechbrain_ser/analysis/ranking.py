"""Score calls for review: the ranking criterion, the segments that it applies to, and the peak segment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, override

from speechbrain_ser.analysis.label_groups import is_emotional_label, is_negative_label
from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.metrics.alerts import ALERT_LABEL_PATTERN
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks import Task

LOWER_IS_WORSE_TARGETS = ("valence", "satisfaction")


@dataclass(frozen=True)
class RankingCriterion(ABC):
    """A score for each segment, computed from the model outputs in `names`."""

    names: Sequence[str]

    is_rating: ClassVar[bool]  # selects the wording and the scale on the pages
    empty_score: ClassVar[float | None]  # the score of a call without speech

    @classmethod
    @abstractmethod
    def create(cls, output_names: Sequence[str], requested_names: Sequence[str]) -> Self:
        """Return the criterion for `requested_names`, or the default one among `output_names` if that is empty."""

    @property
    def sign(self) -> int:
        """1 if a higher score is more severe, and -1 if a lower one is."""
        return 1

    @property
    @abstractmethod
    def title(self) -> str:
        """What a high rank means, as in "anger and fear" or "low valence"."""

    @property
    @abstractmethod
    def peak_title(self) -> str:
        """The heading of a call's most severe segment."""

    @abstractmethod
    def get_outputs(self, prediction: Prediction) -> dict[str, float]:
        """Return the values of `prediction` that `names` refers to, by name."""

    @abstractmethod
    def compute_flagged_seconds(self, segments: Sequence[Segment]) -> float | None:
        """Return the total duration of the `segments` whose predicted label is in `names`; None for ratings."""

    @abstractmethod
    def format_score(self, score: float) -> str:
        """Format `score` for a page."""

    def compute_score(self, segment: Segment) -> float | None:
        """Return the score of `segment`; None if it has no speech, or if its model has none of `names`."""
        outputs = self.get_outputs(segment.prediction) if segment.prediction else {}
        values = [outputs[name] for name in self.names if name in outputs]
        return sum(values) if values else None

    def compute_scores(self, segments: Sequence[Segment]) -> dict[int, float]:
        """Return the scores of those `segments` that have one, by index."""
        scores = [self.compute_score(segment) for segment in segments]
        return {index: score for index, score in enumerate(scores) if score is not None}


class ProbabilityCriterion(RankingCriterion):
    """The summed probability of the labels in `names`.

    The default is the first available of: fear and anger, the negative labels, the emotional labels, the first label.
    """

    is_rating = False
    empty_score = 0.0

    @classmethod
    @override
    def create(cls, output_names: Sequence[str], requested_names: Sequence[str]) -> Self:
        if requested_names:
            return cls(requested_names)
        for is_member in (ALERT_LABEL_PATTERN.fullmatch, is_negative_label, is_emotional_label):
            labels = [label for label in output_names if is_member(label)]
            if 0 < len(labels) < len(output_names):  # the sum over all labels is always 1
                return cls(labels)
        return cls(output_names[:1])

    @property
    @override
    def title(self) -> str:
        return " and ".join(self.names)

    @property
    @override
    def peak_title(self) -> str:
        has_only_alert_labels = all(ALERT_LABEL_PATTERN.fullmatch(name) for name in self.names)
        return "Most alarming moment" if has_only_alert_labels else "Strongest moment"

    @override
    def get_outputs(self, prediction: Prediction) -> dict[str, float]:
        return prediction.probabilities

    @override
    def compute_flagged_seconds(self, segments: Sequence[Segment]) -> float | None:
        durations = [
            segment.duration for segment in segments if segment.prediction and segment.prediction.label in self.names
        ]
        return round(sum(durations), 1)

    @override
    def format_score(self, score: float) -> str:
        return f"{score:.1%}"


class RatingCriterion(RankingCriterion):
    """The predicted rating of the one target in `names`; by default, the model's first."""

    is_rating = True
    empty_score = None

    @classmethod
    @override
    def create(cls, output_names: Sequence[str], requested_names: Sequence[str]) -> Self:
        return cls((requested_names or output_names)[:1])

    @property
    @override
    def sign(self) -> int:
        return -1 if self.names[0].lower() in LOWER_IS_WORSE_TARGETS else 1

    @property
    @override
    def title(self) -> str:
        return f"{'low' if self.sign < 0 else 'high'} {self.names[0]}"

    @property
    @override
    def peak_title(self) -> str:
        return f"{'Lowest' if self.sign < 0 else 'Highest'} {self.names[0]}"

    @override
    def get_outputs(self, prediction: Prediction) -> dict[str, float]:
        return prediction.ratings

    @override
    def compute_flagged_seconds(self, segments: Sequence[Segment]) -> float | None:
        return None

    @override
    def format_score(self, score: float) -> str:
        return f"{score:.2f}"


_CRITERION_CLASSES: dict[str, type[RankingCriterion]] = {
    "classification": ProbabilityCriterion,
    "regression": RatingCriterion,
}


def create_criterion(task: Task, ranking: Sequence[str]) -> RankingCriterion:
    """Return the criterion for the outputs of `task` that `ranking` names, or the default if it names none."""
    return _CRITERION_CLASSES[task.name].create(task.output_names, ranking)


def supports_ranking(analysis: CallAnalysis, ranking: Sequence[str]) -> bool:
    """Return whether the model of `analysis` has every output that `ranking` names."""
    return set(ranking) <= set(analysis.task.output_names)


def has_alert(segment: Segment) -> bool:
    """Return whether `segment` raised an alert."""
    return bool(segment.prediction and segment.prediction.alert)


@dataclass(frozen=True)
class CallSummary:
    """A call's row in the index. The ranked segments are the caller's, or all of them if the caller is unknown.

    Attributes
    ----------
    call : str
        Name of the call.
    score : float or None
        Mean score of the ranked segments, weighted by duration.
    flagged_seconds : float or None
        Duration of the ranked segments that have one of the criterion's labels.
    speech_seconds : float
        Duration of the ranked segments.
    duration : float
        Duration of the call in seconds.
    alerts : int or None
        Number of alerts in the call; None if the model has no alert threshold.
    ranked_on : str
        "caller", "caller (guessed)", "all speech" or "nothing".
    ranked_alerts : int or None
        Number of alerts in the ranked segments.
    peak_start : float or None
        Start of the peak segment in seconds.
    peak_index : int or None
        Index of the most severe ranked segment. A segment with an alert outranks any without.
    """

    call: str
    score: float | None
    flagged_seconds: float | None
    speech_seconds: float
    duration: float
    alerts: int | None
    ranked_on: str
    ranked_alerts: int | None
    peak_start: float | None
    peak_index: int | None


def _select_ranked_scores(segments: Sequence[Segment], criterion: RankingCriterion) -> tuple[str, dict[int, float]]:
    """Return the value of `ranked_on`, and the scores of the ranked segments by index."""
    scores = criterion.compute_scores(segments)
    caller_scores = {index: score for index, score in scores.items() if segments[index].role == "caller"}
    if not caller_scores:
        return "all speech" if scores else "nothing", scores
    is_guessed = any(segments[index].role_guessed for index in caller_scores)
    return "caller (guessed)" if is_guessed else "caller", caller_scores


def summarize_call(analysis: CallAnalysis, criterion: RankingCriterion) -> CallSummary:
    """Score `analysis` with `criterion`, and find its peak segment."""
    segments = analysis.segments
    ranked_on, scores = _select_ranked_scores(segments, criterion)
    ranked_segments = [segments[index] for index in scores]
    speech_seconds = sum(segment.duration for segment in ranked_segments)
    weighted_score_sum = sum(score * segments[index].duration for index, score in scores.items())
    peak_index = max(
        scores, key=lambda index: (has_alert(segments[index]), criterion.sign * scores[index]), default=None
    )
    has_threshold = any(segment.prediction and segment.prediction.alert is not None for segment in segments)
    return CallSummary(
        call=analysis.name,
        score=round(weighted_score_sum / speech_seconds, 4) if speech_seconds else criterion.empty_score,
        flagged_seconds=criterion.compute_flagged_seconds(ranked_segments),
        speech_seconds=round(speech_seconds, 1),
        duration=round(analysis.duration, 1),
        alerts=sum(map(has_alert, segments)) if has_threshold else None,
        ranked_on=ranked_on,
        ranked_alerts=sum(map(has_alert, ranked_segments)) if has_threshold else None,
        peak_start=None if peak_index is None else segments[peak_index].start,
        peak_index=peak_index,
    )


def rank_calls(summaries: Sequence[CallSummary], criterion: RankingCriterion) -> list[CallSummary]:
    """Sort `summaries` by alert count and then by `criterion`, most severe first. Calls without a score come last."""

    def get_sort_key(summary: CallSummary) -> tuple[bool, int, float, str]:
        severity = criterion.sign * (summary.score or 0)
        return summary.peak_index is None, -(summary.ranked_alerts or 0), -severity, summary.call

    return sorted(summaries, key=get_sort_key)
