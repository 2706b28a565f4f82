"""Write the files of one call: CSV, TextGrid, a playable audio copy, HTML and JSON."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import pandas as pd
import soundfile
from praatio import textgrid

from speechbrain_ser.analysis.pages import build_display_names, write_call_page
from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.discovery import PAGE_AUDIO_DIRECTORY
from speechbrain_ser.audio.recording import Recording, encode_soundfile_path
from speechbrain_ser.storage.atomic import write_json
from speechbrain_ser.storage.outputs import OutputDirectory
from speechbrain_ser.storage.tables import write_csv

type FileWriter = Callable[[Path], object]


def get_audio_file_name(call_name: str) -> str:
    """Return the path of the audio copy of `call_name`, relative to the analysis directory."""
    return f"{PAGE_AUDIO_DIRECTORY}/{call_name}.flac"


def list_call_files(call_name: str) -> list[str]:
    """Return the files of `call_name` in writing order. The JSON file is last, and marks the call as complete."""
    audio_file_name = get_audio_file_name(call_name)
    return [f"{call_name}.csv", f"{call_name}.TextGrid", audio_file_name, f"{call_name}.html", f"{call_name}.json"]


def build_synthetic_columns(analysis: CallAnalysis) -> dict[str, str]:
    """Return the CSV columns that flag the model or the recording of `analysis` as synthetic."""
    columns = {}
    if analysis.is_model_synthetic:
        columns["model_data"] = "synthetic"
    if analysis.is_recording_synthetic:
        columns["data"] = "synthetic"
    return columns


def build_call_table(analysis: CallAnalysis) -> pd.DataFrame:
    """Return the segments of `analysis` in the format of a training table."""
    table = pd.DataFrame(analysis.build_rows(), columns=analysis.columns)
    return table.assign(**build_synthetic_columns(analysis))


def write_call_table(analysis: CallAnalysis, path: Path) -> None:
    """Write the segments of `analysis` to `path` as CSV."""
    write_csv(build_call_table(analysis), path)


def _format_tier_value(value: str | float | None) -> str:
    if isinstance(value, int | float):
        return f"{value:.2f}"
    return value or ""


def write_textgrid(analysis: CallAnalysis, path: Path) -> None:
    """Write `analysis` to `path` with, per speaker, a tier for the label or each rating, and one for any text."""
    duration = analysis.duration
    columns_by_tier = dict(analysis.task.tier_columns)
    if any(segment.text for segment in analysis.segments):
        columns_by_tier["text"] = "text"
    suffix = " (synthetic)" if build_synthetic_columns(analysis) else ""
    segments_and_rows = list(zip(analysis.segments, analysis.build_rows(), strict=True))

    grid = textgrid.Textgrid(0, duration)
    # A call without speech still gets one empty tier.
    for voice, display_name in build_display_names(analysis.segments).items() or [(1, "voice 1")]:
        channels = {segment.channel or 0 for segment in analysis.segments if segment.voice == voice}
        for channel in sorted(channels) or [0]:
            for tier_type, column in columns_by_tier.items():
                intervals = [
                    (segment.start, min(segment.stop, duration), _format_tier_value(row[column]))
                    for segment, row in segments_and_rows
                    if segment.voice == voice and segment.channel == channel
                ]
                tier_name = f"channel {channel} {display_name} {tier_type}{suffix}"
                grid.addTier(textgrid.IntervalTier(tier_name, intervals, 0, duration))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def write_playable_copy(recording: Recording, path: Path) -> None:
    """Copy `recording` to `path` as FLAC, which every browser plays. More than two channels are mixed to mono."""
    needs_downmix = recording.channel_count > 2
    channel_count = 1 if needs_downmix else recording.channel_count
    with soundfile.SoundFile(
        encode_soundfile_path(path), "w", recording.sample_rate, channel_count, "PCM_16", format="FLAC"
    ) as output_file:
        for block in recording.iterate_blocks():
            samples = block.mean(axis=1) if needs_downmix else block
            output_file.write(samples.clip(-1, 1))


def write_call_files(
    outputs: OutputDirectory, file_names: Collection[str], analysis: CallAnalysis, write_audio: FileWriter
) -> None:
    """Write some or all of the files of a call.

    Arguments
    ---------
    outputs : OutputDirectory
        The analysis directory.
    file_names : Collection[str]
        The subset of `list_call_files` to write.
    analysis : CallAnalysis
        The call.
    write_audio : FileWriter
        Writes the playable copy of the recording to the path that it receives.
    """
    table_name, textgrid_name, audio_name, page_name, json_name = list_call_files(analysis.name)
    writers: dict[str, FileWriter] = {
        table_name: partial(write_call_table, analysis),
        textgrid_name: partial(write_textgrid, analysis),
        audio_name: write_audio,
        page_name: lambda path: write_call_page(path, analysis, audio_name),
        json_name: lambda path: write_json(path, analysis.to_json()),
    }
    if json_name in file_names:  # if writing is interrupted, the call must not appear complete
        (outputs.path / json_name).unlink(missing_ok=True)
    for file_name, write_file in writers.items():
        if file_name in file_names:
            with outputs.open_output(file_name) as temporary_path:
                write_file(temporary_path)
