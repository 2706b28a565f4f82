"""The CSV file that a command writes with one row for each input row."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from speechbrain_ser.errors import MAX_LISTED_ERRORS, InputError
from speechbrain_ser.storage.outputs import OutputDirectory
from speechbrain_ser.storage.tables import write_csv

logger = logging.getLogger(__name__)


def check_table_output(command: str, output_path: Path, input_paths: Sequence[Path]) -> OutputDirectory:
    """Check that a command may write its result table.

    Arguments
    ---------
    command : str
        The subcommand.
    output_path : Path
        The value of `--output`, which must be a CSV file.
    input_paths : Sequence[Path]
        The inputs, which must not be overwritten.

    Returns
    -------
    OutputDirectory
        The directory of `output_path`, for `write_result_rows`.
    """
    if output_path.suffix.lower() != ".csv" or output_path.is_dir():
        raise InputError(f"--output must name a .csv file, not {output_path}.")
    outputs = OutputDirectory(command, output_path.parent, input_paths)
    outputs.check_writable(output_path.name)
    return outputs


def write_result_rows(
    table: pd.DataFrame, outputs: OutputDirectory, output_path: Path, source_locations: pd.Series, errors: pd.Series
) -> int:
    """Write a result table, log the rows that failed, and print a summary.

    Arguments
    ---------
    table : pandas.DataFrame
        The results.
    outputs : OutputDirectory
        The return value of `check_table_output`.
    output_path : Path
        The CSV file.
    source_locations : pandas.Series
        The input file or row of each result, for messages.
    errors : pandas.Series
        The error message of each row, or "".

    Returns
    -------
    int
        The exit status: 1 if any row has an error, else 0.
    """
    with outputs.open_output(output_path.name) as temporary_path:
        write_csv(table, temporary_path)
    messages = [f"{location}: {error}" for location, error in zip(source_locations, errors, strict=True) if error]
    for message in messages[:MAX_LISTED_ERRORS]:
        logger.error("error: %s", message)
    if messages:
        print(f"Wrote {len(errors):,} rows to {output_path}; {len(messages):,} have an error.")
        return 1
    print(f"Wrote {len(errors):,} rows to {output_path}.")
    return 0
