"""`compare`: paired tests between runs and other systems, or model selection among runs within each fold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.errors import InputError
from speechbrain_ser.reporting.comparison import (
    Candidate,
    Comparison,
    PredictionFile,
    SeedGroup,
    build_model_selection,
    build_test_comparison,
    group_by_seed,
)
from speechbrain_ser.reporting.paper_tables import TABLE_FILE_SUFFIXES, write_table_file
from speechbrain_ser.storage.outputs import OutputDirectory


def _list_runs(directory: Path) -> list[Run]:
    """Return the run in `directory`, or else the finished runs in its subdirectories, as a sweep writes them."""
    run = Run(directory)
    if run.has_results or run.read_record():
        return [run]
    subdirectories = sorted(path.parent for path in directory.glob("*/metrics.json"))
    return [Run(subdirectory) for subdirectory in subdirectories] or [run]  # reading it reports the missing file


def _is_prediction_file(path: Path) -> bool:
    return not path.is_dir() and (path.exists() or path.suffix.lower() == ".csv")


def _list_candidates(paths: Sequence[Path], table_settings: TableSettings) -> list[Candidate]:
    """Return the rows of the comparison of `paths`, in that order and with their default names."""
    sources: list[Run | Path] = []
    for path in paths:
        sources += [path] if _is_prediction_file(path) else _list_runs(path)
    source_paths = [source.directory if isinstance(source, Run) else source for source in sources]
    names = [path.resolve().name for path in source_paths]
    if len(set(names)) < len(names):
        names = list(map(str, source_paths))

    runs = [source for source in sources if isinstance(source, Run)]
    run_names = [name for source, name in zip(sources, names, strict=True) if isinstance(source, Run)]
    if not runs:
        raise InputError(
            "compare takes the references and speakers from a run, and got only files. "
            "Add an output directory of train or evaluate."
        )
    groups = group_by_seed(runs, run_names)
    candidates: list[Candidate] = []
    for source, name in zip(sources, names, strict=True):
        if isinstance(source, Path):
            candidates.append(PredictionFile(name, source, table_settings))
        else:  # a group takes the position of its first run
            candidates += [group for group in groups if group.runs[0] is source]
    return candidates


def _rename_candidates(candidates: Sequence[Candidate], names: Sequence[str]) -> None:
    if len(names) != len(candidates):
        raise InputError(
            f"--names: expected {len(candidates)} names, got {len(names)}. The rows are "
            f"{', '.join(candidate.name for candidate in candidates)}; runs that differ only in seed are one row. "
            "Put quotes around a name that has spaces."
        )
    for candidate, name in zip(candidates, names, strict=True):
        if names.count(name) > 1:
            raise InputError(f"--names: '{name}' is given to more than one row.")
        candidate.name = name


def _check_table_output(output_path: Path, input_paths: Sequence[Path]) -> OutputDirectory:
    if output_path.suffix.lower() not in TABLE_FILE_SUFFIXES or output_path.is_dir():
        raise InputError(f"--output must name a .tex, .csv or .md file, not {output_path}.")
    outputs = OutputDirectory("compare", output_path.parent, input_paths)
    outputs.check_writable(output_path.name)
    return outputs


def compare_systems(
    paths: Sequence[Path],
    split: Literal["test", "valid"] = "test",
    names: Sequence[str] = (),
    output_path: Path | None = None,
    table_settings: TableSettings | None = None,
) -> Comparison:
    """Compare finished runs, and the predictions of other systems.

    Arguments
    ---------
    paths : Sequence[Path]
        Output directories of `train` or `evaluate`, their parent directories, or tables with `ID` and `predicted`.
    split : {"test", "valid"}
        "test" tests each row against the first. "valid" selects a run in each fold by its validation metric.
    names : Sequence[str]
        A name for each row. By default, the name of its directory or file.
    output_path : Path or None
        A LaTeX, CSV or Markdown file to write the table to.
    table_settings : TableSettings or None
        How to read the tables among `paths`.

    Returns
    -------
    Comparison
        The tables and their notes.
    """
    outputs = _check_table_output(output_path, paths) if output_path else None
    candidates = _list_candidates(paths, table_settings or TableSettings())
    if names:
        _rename_candidates(candidates, names)
    if split == "test":
        comparison = build_test_comparison(candidates)
    else:
        for path in filter(_is_prediction_file, paths):
            raise InputError(f"--split valid needs each fold's validation predictions, and {path} is not a run.")
        comparison = build_model_selection([group for group in candidates if isinstance(group, SeedGroup)])

    if output_path and outputs:
        table = comparison.data_table if output_path.suffix.lower() == ".csv" else comparison.paper_table
        with outputs.open_outputs() as directory:
            write_table_file(table, directory / output_path.name, comparison.caption, comparison.is_synthetic)
    return comparison
