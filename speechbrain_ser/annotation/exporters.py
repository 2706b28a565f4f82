"""Export selected segments for annotators: Excel, Praat, ELAN and Label Studio.

The exporters receive only `SELECTION_COLUMNS`, so they cannot reveal a prediction or the random sample. Every file
stores the path of its selection directory, from which `labels` recovers both.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote
from xml.etree import ElementTree

import pandas as pd
import soundfile

from speechbrain_ser.annotation.schema import LABEL_PLACEHOLDER, SELECTION_KEY
from speechbrain_ser.annotation.selection import EXPORT_DIRECTORY
from speechbrain_ser.audio.recording import MIX_CHANNELS, Recording, encode_soundfile_path, open_recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.schema import LOCATION_COLUMNS
from speechbrain_ser.storage.atomic import write_json, write_text

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

WORKBOOK_COLUMN_WIDTHS = {
    "number": 9,
    "segment": 10,
    "context": 22,
    "label": 16,
    "role": 15,
    "text": 50,
    "call": 22,
    "channel": 10,
    "start": 10,
    "stop": 10,
    "ID": 10,
    "wav": 10,
    SELECTION_KEY: 10,
}
HIDDEN_WORKBOOK_COLUMNS = ("ID", "wav", SELECTION_KEY)
LABEL_STUDIO_CONFIG = """<View>
  <Header value="The segment" />
  <Audio name="segment_audio" value="$segment" />
  <Text name="about_text" value="$about" />
  <Choices name="label" toName="segment_audio" choice="single" showInline="true" required="true" />
  <Header value="With what comes before and after" />
  <Audio name="context_audio" value="$context" />
</View>"""


def _replace_control_characters(text: str) -> str:
    """Replace the control characters in `text`, which XML cannot store, with spaces."""
    return re.sub(r"[\x00-\x1f]", " ", text)


def _write_clip(path: Path, recording: Recording, segment: Segment) -> None:
    samples = recording.read_native(segment)
    soundfile.write(encode_soundfile_path(path), samples.clip(-1, 1), recording.sample_rate, "PCM_16", format="WAV")


def _write_pcm_copy(path: Path, recording: Recording) -> None:
    """Copy `recording` to `path` as 16-bit PCM WAV, which both Praat and ELAN open."""
    with soundfile.SoundFile(
        encode_soundfile_path(path), "w", recording.sample_rate, recording.channel_count, "PCM_16", format="WAV"
    ) as output_file:
        for block in recording.iterate_blocks():
            output_file.write(block.clip(-1, 1))


@dataclass(frozen=True)
class ExportedCall:
    """A call's `name`, its `duration` in seconds, and its selected `segments` in order of time."""

    name: str
    duration: float
    segments: list[Segment]


@dataclass
class AnnotationBatch:
    """The segments to export. Their audio is written once, when the first exporter needs it.

    Arguments
    ---------
    segments : pd.DataFrame
        `SELECTION_COLUMNS` of the selected segments, in presentation order.
    labels : Sequence[str]
        The labels that annotators choose from.
    context_seconds : float
        Audio to include before and after a segment in its context clip.
    selection_directory : Path
        Absolute path of the directory that holds `SELECTION_FILE`.
    output_directory : Path
        Where the files are written.
    """

    segments: pd.DataFrame
    labels: Sequence[str]
    context_seconds: float
    selection_directory: Path
    output_directory: Path

    @cached_property
    def clips(self) -> pd.DataFrame:
        """The rows of `segments`, with the paths of a single-channel clip and of a context clip of all channels."""
        (self.output_directory / "clips").mkdir()
        clip_numbers = pd.Series(range(1, len(self.segments) + 1), self.segments.index)
        digit_count = len(str(len(clip_numbers)))
        stems = "clips/" + clip_numbers.astype(str).str.zfill(digit_count)
        clips = self.segments.assign(number=clip_numbers, segment=stems + ".wav", context=stems + "_context.wav")
        for row in clips.sort_values(list(LOCATION_COLUMNS)).itertuples():
            segment = Segment(row.wav, row.start, row.stop, row.channel)
            recording = open_recording(segment)
            context_start = max(row.start - self.context_seconds, 0)
            context_stop = min(row.stop + self.context_seconds, recording.duration)
            context = Segment(row.wav, context_start, context_stop, MIX_CHANNELS)
            _write_clip(self.output_directory / row.segment, recording, segment)
            _write_clip(self.output_directory / row.context, recording, context)

        starts_in_context = self.segments["start"].clip(upper=self.context_seconds)
        stops_in_context = starts_in_context + self.segments["stop"] - self.segments["start"]
        clips["time_range"] = [
            f"{start:.1f} to {stop:.1f} s" for start, stop in zip(starts_in_context, stops_in_context, strict=True)
        ]
        clips[SELECTION_KEY] = str(self.selection_directory)
        return clips

    @cached_property
    def calls(self) -> list[ExportedCall]:
        """The calls that have selected segments. Each recording is copied to `<name>.wav`."""
        calls = []
        for (name, wav), rows in self.segments.sort_values("start").groupby(["call", "wav"]):
            recording = Recording(wav)
            _write_pcm_copy(self.output_directory / f"{name}.wav", recording)
            segments = [
                Segment(wav, row["start"], min(row["stop"], recording.duration), row["channel"], text=row["text"])
                for row in rows.to_dict("records")
            ]
            calls.append(ExportedCall(name, recording.duration, segments))
        return calls


def _build_tiers(call: ExportedCall) -> dict[str, list[tuple[float, float, str]]]:
    """Return (start, stop, value) entries by tier name: an emotion tier per channel, and a text tier if it has text."""
    tiers = {}
    for channel in sorted({segment.channel or 0 for segment in call.segments}):
        segments = [segment for segment in call.segments if segment.channel == channel]
        tiers[f"channel {channel} emotion"] = [(segment.start, segment.stop, LABEL_PLACEHOLDER) for segment in segments]
        if any(segment.text for segment in segments):
            tiers[f"channel {channel} text"] = [
                (segment.start, segment.stop, _replace_control_characters(segment.text)) for segment in segments
            ]
    return tiers


def _append_rows(sheet: Worksheet, rows: Iterable[Iterable[object]]) -> None:
    """Append `rows` to `sheet`. Strings are stored as text, never as a formula or an error value."""
    for values in rows:
        sheet.append([_replace_control_characters(value) if isinstance(value, str) else value for value in values])
    for cells in sheet:
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"


def _format_segment_sheet(sheet: Worksheet, clips: pd.DataFrame) -> None:
    """Set the column widths and cell styles of `sheet`, and link each row to its files in `clips`."""
    from openpyxl.styles import Alignment, Font, PatternFill

    for header_cell, (name, column_width) in zip(sheet[1], WORKBOOK_COLUMN_WIDTHS.items(), strict=True):
        header_cell.font = Font(name="Calibri", size=11, bold=True)
        column = sheet.column_dimensions[header_cell.column_letter]
        column.width = column_width
        column.hidden = name in HIDDEN_WORKBOOK_COLUMNS
    for row, clip in zip(sheet.iter_rows(min_row=2), clips.to_dict("records"), strict=True):
        cells = dict(zip(WORKBOOK_COLUMN_WIDTHS, row, strict=True))
        for name in ("segment", "context"):
            cells[name].hyperlink = clip[name]
            cells[name].style = "Hyperlink"
        cells["label"].fill = PatternFill("solid", "FFF7D6")
        cells["text"].alignment = Alignment(wrap_text=True)
        cells["number"].alignment = Alignment(horizontal="left")


def write_workbook(batch: AnnotationBatch) -> None:
    """Write `batch` as labels.xlsx, with links to the clips and a drop-down list of labels."""
    from openpyxl import Workbook
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = Workbook()
    sheet = workbook.active
    sheet.title = "Segments"
    sheet.freeze_panes = "E2"
    header = list(WORKBOOK_COLUMN_WIDTHS)
    table = batch.clips.assign(segment="play", context="play (" + batch.clips["time_range"] + ")", label=None)
    _append_rows(sheet, [header, *table[header].to_numpy()])
    _append_rows(workbook.create_sheet("Choices"), [[label] for label in batch.labels])
    _format_segment_sheet(sheet, batch.clips)
    validation = DataValidation("list", f"Choices!$A$1:$A${len(batch.labels)}", allow_blank=True, showErrorMessage=True)
    validation.add(f"D2:D{sheet.max_row}")
    sheet.add_data_validation(validation)
    workbook.save(batch.output_directory / "labels.xlsx")


def write_textgrids(batch: AnnotationBatch) -> None:
    """Write a Praat TextGrid for each call of `batch`."""
    from praatio import textgrid

    for call in batch.calls:
        tiers = _build_tiers(call)
        tiers[SELECTION_KEY] = [(0, call.duration, str(batch.selection_directory / call.name))]
        grid = textgrid.Textgrid(0, call.duration)
        for tier_name, entries in tiers.items():
            grid.addTier(textgrid.IntervalTier(tier_name, entries, 0, call.duration))
        grid.save(str(batch.output_directory / f"{call.name}.TextGrid"), "long_textgrid", includeBlankSpaces=True)


def write_elan(batch: AnnotationBatch) -> None:
    """Write an ELAN file for each call of `batch`, with the labels as a controlled vocabulary."""
    from pympi import Eaf

    for call in batch.calls:
        document = Eaf(author="")
        document.remove_tier("default")
        document.properties = [(SELECTION_KEY, str(batch.selection_directory / call.name))]
        document.add_linked_file(f"file:///{quote(call.name)}.wav", f"./{call.name}.wav", "audio/x-wav")
        document.add_language("und")
        document.add_controlled_vocabulary("labels")
        for index, label in enumerate([*batch.labels, LABEL_PLACEHOLDER]):
            document.add_cv_entry("labels", f"label{index}", [(label, "und", None)])
        document.add_linguistic_type("emotion")
        document.linguistic_types["emotion"]["CONTROLLED_VOCABULARY_REF"] = "labels"
        for tier_name, entries in _build_tiers(call).items():
            document.add_tier(tier_name, "emotion" if tier_name.endswith("emotion") else "default-lt")
            for start, stop, value in entries:
                document.add_annotation(tier_name, round(1000 * start), round(1000 * stop), value)
        document.to_file(batch.output_directory / f"{call.name}.eaf")


def write_label_studio(batch: AnnotationBatch) -> None:
    """Write `batch` as Label Studio tasks, with their labelling interface."""
    clips = batch.clips
    url_prefix = f"/data/local-files/?d={quote(batch.selection_directory.name)}/{EXPORT_DIRECTORY}/"
    speaker_descriptions = ("The " + clips["role"]).where(clips["role"] != "", "The voice")
    descriptions = speaker_descriptions + " at " + clips["time_range"] + " of the longer clip. " + clips["text"]
    tasks = clips[["number", *LOCATION_COLUMNS, "call", SELECTION_KEY]].assign(
        about=descriptions.str.strip(), segment=url_prefix + clips["segment"], context=url_prefix + clips["context"]
    )
    write_json(batch.output_directory / "tasks.json", [{"data": task} for task in tasks.to_dict("records")])

    view = ElementTree.fromstring(LABEL_STUDIO_CONFIG)
    choices = next(view.iter("Choices"))
    choices.extend(ElementTree.Element("Choice", value=label) for label in batch.labels)
    ElementTree.indent(view)
    write_text(batch.output_directory / "config.xml", ElementTree.tostring(view, "unicode") + "\n")


EXPORTERS = {
    "xlsx": write_workbook,
    "textgrid": write_textgrids,
    "elan": write_elan,
    "label-studio": write_label_studio,
}
INSTRUCTIONS = {
    "xlsx": "Open labels.xlsx, play each row's segment and its context, and fill in `label`. Save it under your name.",
    "textgrid": "Open each recording in Praat with its TextGrid, replace every ? with a label, and save as text.",
    "elan": "Open each .eaf file in ELAN, replace every ? with a label, and save.",
    "label-studio": "In Label Studio, use config.xml as the labelling interface, and import tasks.json.",
}


def export_batch(batch: AnnotationBatch, formats: Sequence[str]) -> None:
    """Write `batch` in each of `formats`, which are keys of `EXPORTERS`, with instructions in README.txt."""
    batch.output_directory.mkdir()
    for format_name in formats:
        EXPORTERS[format_name](batch)
    paragraphs = [
        "Give each segment the emotion that you hear in it. Listen to what comes before and after, and work alone.",
        f"The labels are: {', '.join(batch.labels)}. Leave a segment as it is if you cannot tell.",
        *(INSTRUCTIONS[format_name] for format_name in formats),
    ]
    write_text(batch.output_directory / "README.txt", "\n\n".join(paragraphs) + "\n")
