"""Matplotlib figures, rendered without a display. Import this module lazily: matplotlib is slow to import."""

import base64
import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from speechbrain_ser.storage.atomic import atomic_write

BLUE = "#2166ac"
ORANGE = "#d95f02"
MAX_SUBPLOT_COLUMNS = 3
NOTE_CHARACTERS_PER_INCH = 12
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # labels are user input: "$5" must not be parsed as mathtext
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.bbox": "tight",
}


class ConfusionPanel(NamedTuple):
    """A confusion matrix to plot. `counts` has a row for each true label and a column for each predicted label."""

    title: str
    labels: Sequence[str]
    counts: Sequence[Sequence[int]]


class VennCounts(NamedTuple):
    """Counts of test segments, by the models that classify them correctly."""

    speech_only: int
    both: int
    text_only: int
    neither: int


@rc_context(STYLE)
def encode_data_url(figure: Figure) -> str:
    """Encode `figure` as an SVG data URL, for embedding in HTML."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


@rc_context(STYLE)
def save_figure(figure: Figure, path_stem: Path) -> None:
    """Write `figure` to `path_stem` with the suffixes `.png` and `.pdf`."""
    for file_format in ("png", "pdf"):
        with atomic_write(path_stem.with_suffix(f".{file_format}")) as temporary_path:
            figure.savefig(temporary_path, format=file_format, dpi=150)


def _wrap_note(note: str, figure: Figure) -> str:
    return textwrap.fill(note, int(NOTE_CHARACTERS_PER_INCH * figure.get_figwidth()))


def _select_text_color(fraction: float) -> str:
    if fraction > 0.55:
        return "white"
    return "black" if fraction else "0.6"


def _draw_confusion_matrix(axes: Axes, panel: ConfusionPanel) -> None:
    counts = np.array(panel.counts)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(fractions):
        text = f"{counts[row, column]}\n{100 * fraction:.1f}%"
        axes.text(column, row, text, ha="center", va="center", size=8, color=_select_text_color(fraction))
    ticks = range(len(panel.labels))
    axes.set_xticks(ticks, panel.labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, panel.labels)
    axes.set(xlabel="Predicted label", ylabel="True label")
    axes.set_title(panel.title, size=10)


@rc_context(STYLE)
def plot_confusion_matrices(panels: Sequence[ConfusionPanel], note: str = "") -> Figure:
    """Plot the row-normalized confusion matrices of `panels` in one row, with `note` above them."""
    max_label_count = max(len(panel.labels) for panel in panels)
    panel_inches = max(4.2, 1.4 + 0.62 * max_label_count)
    figure = Figure(figsize=(panel_inches * len(panels), panel_inches), layout="constrained")
    subplots = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, panel in zip(subplots, panels, strict=True):
        _draw_confusion_matrix(axes, panel)
    if note:
        figure.suptitle(_wrap_note(note, figure), size=10, color=ORANGE)
    return figure


@rc_context(STYLE)
def plot_training_history(folds: Sequence[dict[str, Any]], metric: str) -> Figure:
    """Plot the loss and the validation `metric` by epoch, for `folds`: entries of `per_fold` in metrics.json."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2)
    for fold in folds:
        history = pd.DataFrame(fold["history"]).set_index("epoch")
        (line,) = loss_axes.plot(history["train_loss"], marker=".")
        color = line.get_color()
        loss_axes.plot(history["valid_loss"], marker=".", linestyle=":", color=color)
        metric_values = history[f"valid_{metric}"]
        metric_axes.plot(metric_values, marker=".", color=color, label=f"Fold {fold['fold']}")
        best_epoch = fold["choices"]["best_epoch"]
        metric_axes.plot(best_epoch, metric_values[best_epoch], "o", color=color, markerfacecolor="none", markersize=10)
    loss_axes.set(xlabel="Epoch", ylabel="Loss (validation dotted)")
    metric_axes.set(xlabel="Epoch", ylabel=f"Validation {metric.upper()} (best epoch circled)")
    for axes in (loss_axes, metric_axes):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


@rc_context(STYLE)
def plot_learning_curve(points: Sequence[dict[str, Any]], metric: str) -> Figure:
    """Plot the test `metric` against the labelled segment count, for the `points` of a run's `learning_curve`."""
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    table = pd.DataFrame(points)
    segment_counts = table["labelled"]
    axes.plot(segment_counts, table["score"], color=BLUE, marker="o")
    if table["ci95"].notna().all():
        lower_bounds, upper_bounds = np.transpose(table["ci95"].tolist())
        axes.fill_between(segment_counts, lower_bounds, upper_bounds, color=BLUE, alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="Labelled segments per fold", ylabel=f"Test {metric.upper()}, with its 95% interval")
    axes.set_xticks(segment_counts, [f"{count:,}" for count in segment_counts])
    axes.minorticks_off()
    return figure


@rc_context(STYLE)
def plot_ratings(predictions: pd.DataFrame, targets: Sequence[str]) -> Figure:
    """Plot predicted against true ratings for each of `targets`, binned so that the file size is bounded."""
    row_count = math.ceil(len(targets) / MAX_SUBPLOT_COLUMNS)
    column_count = min(len(targets), MAX_SUBPLOT_COLUMNS)
    figure = Figure(figsize=(3.3 * column_count, 3.3 * row_count), layout="constrained")
    for index, target in enumerate(targets, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        rating_pairs = predictions[[target, f"predicted_{target}"]].to_numpy()
        limits = np.histogram_bin_edges(rating_pairs, 1).tolist()
        bins = axes.hexbin(
            *rating_pairs.T, gridsize=24, extent=(*limits, *limits), mincnt=1, cmap="Blues", linewidths=0
        )
        max_count = np.max(np.asarray(bins.get_array()))
        bins.set_clim(-0.4 * max_count, max_count)  # a negative lower limit keeps a bin of one segment visible
        axes.plot(limits, limits, color=ORANGE, linestyle="--", linewidth=1)
        axes.set(xlabel=f"Rated {target}", ylabel="Predicted (darker: more segments)", aspect="equal")
    return figure


@rc_context(STYLE)
def plot_reliability(bins: pd.DataFrame) -> Figure:
    """Plot a reliability diagram of `bins`, which has the columns `confidence`, `accuracy` and `count`."""
    figure = Figure(figsize=(4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.plot(bins["confidence"], bins["accuracy"], color=BLUE)
    marker_areas = 12 + 400 * bins["count"] / bins["count"].sum()
    axes.scatter(bins["confidence"], bins["accuracy"], s=marker_areas, color=BLUE, clip_on=False)
    axes.set(xlabel="Confidence (area: segments)", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    return figure


@rc_context(STYLE)
def plot_alert_curve(
    points: Sequence[Sequence[float]], operating_point: Sequence[float], rate_interval: Sequence[float]
) -> Figure:
    """Plot the recall of alerts against the false alert rate.

    Arguments
    ---------
    points : Sequence[Sequence[float]]
        For each candidate threshold, the false alerts per hour and the recall in percent.
    operating_point : Sequence[float]
        The same pair for the model's threshold.
    rate_interval : Sequence[float]
        The 95% interval of the false alerts per hour at `operating_point`.

    Returns
    -------
    Figure
        The curve, with a logarithmic rate axis.
    """
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.transpose(points), color=BLUE, marker=".", label="Each threshold, on the calm calls")
    rate, recall = operating_point
    lower_error = rate - min(rate_interval[0], rate)
    upper_error = max(rate_interval[1], rate) - rate
    axes.errorbar(
        rate,
        recall,
        xerr=[[lower_error], [upper_error]],
        fmt="o",
        color=ORANGE,
        capsize=4,
        label="Operating point, with its 95% interval",
    )
    axes.set(xscale="log", xlabel="False alerts per hour", ylabel="Recall (%)", ylim=(0, 102))
    axes.set_xlim(left=min(rate, points[0][0]) / 3)
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    axes.legend(frameon=False, loc="lower right")
    return figure


@rc_context(STYLE)
def plot_venn_diagram(counts: VennCounts, model_names: Sequence[str], note: str = "") -> Figure:
    """Plot `counts` for the speech and the text model in `model_names`, with `note` under the title."""
    figure = Figure(figsize=(6.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for center, color, model_name in zip((-0.5, 0.5), (BLUE, ORANGE), model_names, strict=True):
        axes.add_patch(Circle((center, 0), 1, color=color, alpha=0.3))
        axes.text(center * 2, 1.1, model_name, ha="center", color=color, size=9)
    regions = [(-1, counts.speech_only, "speech only"), (0, counts.both, "both"), (1, counts.text_only, "text only")]
    for position, count, region_name in regions:
        axes.text(position, 0, f"{count:,}\n{region_name}", ha="center", va="center")
    axes.text(0, -1.2, f"{counts.neither:,} neither (areas are not to scale)", ha="center")
    title = f"Segments classified correctly\n{_wrap_note(note, figure)}".strip()
    axes.set(xlim=(-2, 2), ylim=(-1.3, 1.5), aspect="equal", title=title)
    axes.set_axis_off()
    return figure
