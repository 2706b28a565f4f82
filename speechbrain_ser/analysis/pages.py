"""The HTML page of a call."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.analysis.label_groups import is_neutral_label
from speechbrain_ser.analysis.ranking import RankingCriterion, create_criterion, summarize_call
from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.reporting.report import render_template

COLORS_BY_LABEL_PREFIX = {
    "ang": "#c62828",
    "col": "#c62828",
    "fea": "#7b3fa0",
    "peu": "#7b3fa0",
    "neu": "#78838f",
    "pos": "#2e7d32",
    "hap": "#2e7d32",
    "sad": "#2166ac",
}
FALLBACK_COLORS = ("#c75400", "#00838f", "#8d6e00", "#c2185b", "#5d4037", "#33497a")
_STRIPES = "repeating-linear-gradient({}deg, #0000 0 4px, #fffc 4px 6px)"
_DOTS = "radial-gradient(#fff 1.3px, #0000 1.7px) 0 0 / 6px 6px"
FILL_PATTERNS = (
    _STRIPES.format(45),
    _DOTS,
    _STRIPES.format(0),
    _STRIPES.format(135),
    _STRIPES.format(90),
    f"{_STRIPES.format(45)}, {_STRIPES.format(135)}",
    f"{_STRIPES.format(0)}, {_STRIPES.format(90)}",
)
MIN_BAR_HEIGHT = 0.3


@dataclass(frozen=True)
class TimelineBar:
    """A `segment` on the timeline, with its `index` in the call and its `height` as a fraction of the lane's."""

    index: int
    segment: Segment
    height: float


def format_time(seconds: float) -> str:
    """Format `seconds` as m:ss, or as h:mm:ss from one hour."""
    total_minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(total_minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def build_display_names(segments: Sequence[Segment]) -> dict[int, str]:
    """Name each `voice` in `segments`, callers first. A name includes the index unless the role is unique."""
    ordered_segments = sorted(segments, key=lambda segment: (segment.role != "caller", segment.voice))
    segments_by_voice = {segment.voice: segment for segment in ordered_segments}
    role_counts = Counter(segment.role for segment in segments_by_voice.values())
    display_names = {}
    for voice, segment in segments_by_voice.items():
        if not segment.role:
            display_names[voice] = f"voice {voice}"
            continue
        name = segment.role if role_counts[segment.role] == 1 else f"{segment.role} {voice}"
        display_names[voice] = f"{name} (guessed)" if segment.role_guessed else name
    return display_names


def _build_backgrounds(labels: Sequence[str]) -> dict[str, str]:
    """Return a CSS background for each of `labels`. All but neutral have a pattern, so color is not the only cue."""
    backgrounds = {}
    for index, label in enumerate(sorted(labels, key=is_neutral_label)):
        color = COLORS_BY_LABEL_PREFIX.get(label[:3], FALLBACK_COLORS[index % len(FALLBACK_COLORS)])
        pattern = FILL_PATTERNS[index % len(FILL_PATTERNS)]
        backgrounds[label] = color if is_neutral_label(label) else f"{pattern}, {color}"
    return backgrounds


def _build_bars(segments: Sequence[Segment], criterion: RankingCriterion) -> dict[int, list[TimelineBar]]:
    """Return the bars of each `voice`. They are in ascending height, so that tall ones are drawn on top."""
    severities = {index: criterion.sign * score for index, score in criterion.compute_scores(segments).items()}
    minimum = 0.0
    maximum = 1.0
    if criterion.is_rating and severities:  # ratings have no fixed range
        minimum = min(severities.values())
        maximum = max(severities.values())
    bars = defaultdict(list)
    for index, severity in sorted(severities.items(), key=lambda item: item[1]):
        fraction = (severity - minimum) / (maximum - minimum or 1)
        height = MIN_BAR_HEIGHT + (1 - MIN_BAR_HEIGHT) * fraction
        bars[segments[index].voice].append(TimelineBar(index, segments[index], height))
    return bars


def write_call_page(path: Path, analysis: CallAnalysis, audio_path: str) -> None:
    """Write the page of `analysis` to `path`. It plays `audio_path`, which is relative to the page."""
    criterion = create_criterion(analysis.task, analysis.ranking)
    render_template(
        "call.html",
        path,
        analysis=analysis,
        audio_path=audio_path,
        criterion=criterion,
        summary=summarize_call(analysis, criterion),
        display_names=build_display_names(analysis.segments),
        bars=_build_bars(analysis.segments, criterion),
        backgrounds=_build_backgrounds(analysis.task.class_names),
        format_time=format_time,
    )
