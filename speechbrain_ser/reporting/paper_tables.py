"""The paper's tables and figures, computed from finished runs."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.metrics.classification import UA
from speechbrain_ser.metrics.significance import compute_confidence_interval
from speechbrain_ser.reporting.published_results import CITED_RESULTS, TABLE_TITLES, PaperExperiment
from speechbrain_ser.reporting.summary import format_model_name
from speechbrain_ser.reporting.synthetic import append_notice, mark_table
from speechbrain_ser.reporting.tables import (
    escape_markdown,
    format_cell,
    format_interval,
    format_latex,
    format_markdown,
    format_mean_and_deviation,
)
from speechbrain_ser.storage.atomic import write_text
from speechbrain_ser.storage.tables import write_csv

CROSS_CORPUS_TABLE = "table_11"
TABLE_FILE_SUFFIXES = (".tex", ".csv", ".md")


@dataclass(frozen=True)
class ExperimentResult:
    """The runs of one of the paper's experiments.

    Attributes
    ----------
    corpus : str
        The name of the directory in `recipes/`.
    experiment : PaperExperiment
        The experiment and its published results.
    runs : Sequence[Run]
        One run per seed. Empty if the experiment failed or has not run.
    follows_paper : bool
        Whether the runs use the paper's corpus, encoders and model.
    """

    corpus: str
    experiment: PaperExperiment
    runs: Sequence[Run]
    follows_paper: bool

    @cached_property
    def metrics_by_run(self) -> dict[Run, dict[str, Any]]:
        """The metrics of the seeds with the most folds. Only metrics on the same segments can be averaged."""
        metrics_by_run = {run: run.read_metrics() for run in self.runs}
        folds_by_run = {run: [fold["fold"] for fold in metrics_by_run[run]["per_fold"]] for run in self.runs}
        longest_folds = max(folds_by_run.values(), key=len, default=None)
        return {run: metrics for run, metrics in metrics_by_run.items() if folds_by_run[run] == longest_folds}

    @property
    def first_run(self) -> Run | None:
        """The run of the first seed, which the figures show."""
        return next(iter(self.metrics_by_run), None)

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics of `first_run`, or an empty dictionary."""
        return self.metrics_by_run[self.first_run] if self.first_run else {}

    @property
    def formatted_ua(self) -> str:
        """The mean and standard deviation of UA over the seeds."""
        return format_mean_and_deviation([metrics["ua"] for metrics in self.metrics_by_run.values()])

    @cached_property
    def formatted_ua_interval(self) -> str:
        """The 95% interval of the mean UA."""
        predictions = [run.read_predictions() for run in self.metrics_by_run]
        return format_interval(compute_confidence_interval(UA, predictions))

    @property
    def is_comparable_to_paper(self) -> bool:
        """Whether the tables show the published results next to these."""
        if self.first_run is None or self.experiment.published_ua is None:
            return False
        return self.follows_paper and not (self.metrics["synthetic"] or self.metrics["partial"])

    @property
    def display_name(self) -> str:
        """The model's name, with the fold count of a partial run and the seed count."""
        if self.first_run is None:
            return f"{self.experiment.name}: no result"
        name = format_model_name(self.metrics)
        if self.metrics["partial"]:
            name += f", {len(self.metrics['per_fold'])} of {self.metrics['number_of_folds']} folds"
        if len(self.metrics_by_run) > 1:
            name += f", {len(self.metrics_by_run)} seeds"
        return name


def write_table_file(table: pd.DataFrame, path: Path, title: str, is_synthetic: bool) -> None:
    """Write `table` in the format that the suffix of `path` names. The other arguments are those of `write_table`."""
    title = append_notice(title, is_synthetic, separator=" " if title.endswith(".") else ". ")
    match path.suffix.lower():
        case ".tex":
            write_text(path, format_latex(table, title))
        case ".md":
            write_text(path, f"{escape_markdown(title)}\n\n{format_markdown(table)}\n")
        case _:
            write_csv(mark_table(table, is_synthetic), path)


def write_table(table: pd.DataFrame, path_stem: Path, title: str, is_synthetic: bool) -> str:
    """Write a table as Markdown, LaTeX and CSV.

    Arguments
    ---------
    table : pd.DataFrame
        The cells, without an index.
    path_stem : Path
        The output path without a suffix.
    title : str
        The Markdown title and the LaTeX caption.
    is_synthetic : bool
        Whether to mark the files as derived from synthetic data.

    Returns
    -------
    str
        The content of the Markdown file.
    """
    for suffix in TABLE_FILE_SUFFIXES:
        write_table_file(table, path_stem.with_suffix(suffix), title, is_synthetic)
    return path_stem.with_suffix(".md").read_text("utf-8")


def _select_results(results: Sequence[ExperimentResult], output_key: str) -> list[ExperimentResult]:
    """Return the results that the table or figure `output_key` shows, one per run.

    Several experiments share a run when an override replaces their encoders with the same one.
    """
    unique_results = {
        result.first_run or result.experiment: result
        for result in results
        if output_key in result.experiment.output_keys
    }
    return list(unique_results.values())


def _is_synthetic(results: Sequence[ExperimentResult]) -> bool:
    return any(result.metrics.get("synthetic") for result in results)


def _format_recall_cells(result: ExperimentResult) -> dict[str, str]:
    """Return each class's mean recall over the seeds, followed by the published recall if that is comparable."""
    recall_by_seed = []
    for metrics in result.metrics_by_run.values():
        recall_by_seed.append({label: values["recall"] for label, values in metrics["per_class"].items()})
    mean_recall = pd.DataFrame(recall_by_seed, dtype=float).mean()
    cells = {str(label): format_cell(recall) for label, recall in mean_recall.items()}
    if result.is_comparable_to_paper and result.experiment.published_recall:
        for label, published_recall in zip(cells, result.experiment.published_recall, strict=True):
            cells[label] += f" (paper: {published_recall})"
    return cells


def _build_result_row(result: ExperimentResult) -> dict[str, object]:
    row: dict[str, object] = {"Model": result.display_name}
    if result.first_run is None:
        return row
    row["Trainable parameters"] = f"{result.metrics['trainable_parameters']:,}"
    row |= _format_recall_cells(result)
    row["UA"] = result.formatted_ua
    row["95% interval"] = result.formatted_ua_interval
    if result.is_comparable_to_paper:
        row["Published UA"] = result.experiment.published_ua
    return row


def write_result_tables(results: Sequence[ExperimentResult], directory: Path) -> list[str]:
    """Write the tables of one corpus's `results` to `directory`, and return each as Markdown."""
    markdown_tables = []
    for table_key, title in TABLE_TITLES.items():
        table_results = _select_results(results, table_key)
        if table_key == CROSS_CORPUS_TABLE or not table_results:
            continue
        trained_corpora = (result.metrics["corpus"] for result in table_results if result.first_run)
        corpus = next(trained_corpora, table_results[0].corpus)
        table = pd.DataFrame(map(_build_result_row, table_results))
        caption = f"{title}, on {corpus} (recall and UA, %)"
        markdown_tables.append(write_table(table, directory / table_key, caption, _is_synthetic(table_results)))
    return markdown_tables


def _build_cross_corpus_rows(results: Sequence[ExperimentResult]) -> list[dict[str, Any]]:
    """Return a row for each modality and each fusion strategy, with a column for each corpus."""
    rows: dict[str, dict[str, Any]] = {}
    for result in results:
        modality, _, recipe_name = result.experiment.name.partition("/")
        row_key = modality
        if modality == "fusion":
            row_key = recipe_name
            modality = "speech + text"
        if row_key in rows:
            rows[row_key]["Model"] += f" / {result.display_name}"
        else:
            rows[row_key] = {"Model": result.display_name, "Modality": modality}
        if result.first_run:
            column = result.metrics["corpus"]
            if column != result.corpus:
                column += f" ({result.corpus} recipes)"
            rows[row_key][column] = f"{result.formatted_ua} {result.formatted_ua_interval}"
        if result.is_comparable_to_paper:
            rows[row_key][f"{result.corpus}, published"] = result.experiment.published_ua
    return list(rows.values())


def write_cross_corpus_table(results: Sequence[ExperimentResult], directory: Path) -> str | None:
    """Write the paper's Table 11 to `directory` and return it as Markdown, or None if it shows none of `results`."""
    table_results = _select_results(results, CROSS_CORPUS_TABLE)
    if not table_results:
        return None
    rows = _build_cross_corpus_rows(table_results)
    if any(result.corpus == "IEMOCAP" and result.is_comparable_to_paper for result in table_results):
        for name, modality, ua in CITED_RESULTS:
            rows.append({"Model": f"Cited: {name}", "Modality": modality, "IEMOCAP, published": ua})
    title = f"{TABLE_TITLES[CROSS_CORPUS_TABLE]} (UA, %)"
    return write_table(pd.DataFrame(rows), directory / CROSS_CORPUS_TABLE, title, _is_synthetic(table_results))


def _write_confusion_figure(results: Sequence[ExperimentResult], directory: Path, note: str) -> None:
    from speechbrain_ser.reporting import figures  # matplotlib is slow to import

    panels = []
    for result in results:
        title = f"{textwrap.fill(result.display_name, 45)}\nUA {result.metrics['ua']:.1f}%"
        panels.append(figures.ConfusionPanel(title, result.metrics["labels"], result.metrics["confusion"]))
    figures.save_figure(figures.plot_confusion_matrices(panels, note), directory / "figure_4")


def _write_venn_diagram(results: Sequence[ExperimentResult], directory: Path, note: str, is_synthetic: bool) -> None:
    """Write the diagram of a speech and a text result, and the segments that only one classifies correctly."""
    from speechbrain_ser.reporting import figures

    speech_predictions, text_predictions = (
        result.first_run.read_predictions()[["ID", "label", "predicted"]] for result in results if result.first_run
    )
    predictions = speech_predictions.merge(text_predictions, on=["ID", "label"], suffixes=("_by_speech", "_by_text"))
    is_speech_correct = predictions["predicted_by_speech"] == predictions["label"]
    is_text_correct = predictions["predicted_by_text"] == predictions["label"]
    counts = figures.VennCounts(
        speech_only=int((is_speech_correct & ~is_text_correct).sum()),
        both=int((is_speech_correct & is_text_correct).sum()),
        text_only=int((~is_speech_correct & is_text_correct).sum()),
        neither=int((~is_speech_correct & ~is_text_correct).sum()),
    )
    model_names = [textwrap.fill(result.display_name, 32) for result in results]
    figures.save_figure(figures.plot_venn_diagram(counts, model_names, note), directory / "venn")

    predictions["right"] = is_speech_correct.map({True: "speech", False: "text"})
    disagreements = predictions[is_speech_correct != is_text_correct]
    write_csv(mark_table(disagreements, is_synthetic), directory / "venn_segments.csv")


def write_figures(results: Sequence[ExperimentResult], directory: Path) -> None:
    """Write the confusion matrices (Figure 4) and the Venn diagram of one corpus's `results` to `directory`."""
    finished_results = [result for result in results if result.first_run]
    is_synthetic = _is_synthetic(finished_results)
    has_several_seeds = any(len(result.metrics_by_run) > 1 for result in finished_results)
    note = "The first seed of each model." if has_several_seeds else ""
    note = append_notice(note, is_synthetic).strip()

    confusion_results = _select_results(finished_results, "figure_4")
    if confusion_results:
        _write_confusion_figure(confusion_results, directory, note)
    venn_results = _select_results(finished_results, "venn")
    if len(venn_results) == 2:
        _write_venn_diagram(venn_results, directory, note, is_synthetic)
