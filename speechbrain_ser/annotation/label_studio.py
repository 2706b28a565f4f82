"""Import Label Studio exports in the JSON and JSON-MIN formats."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from speechbrain_ser.annotation.schema import SELECTION_KEY, Annotation
from speechbrain_ser.audio.decoding import AUDIO_SUFFIXES
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import read_json

type JsonObject = dict[str, Any]

DEFAULT_CONTROL_NAMES = ("label", "emotion", "choice")


def read_label_studio(path: Path, control_names: Sequence[str]) -> list[Annotation]:
    """Read the export at `path`. If `control_names` is not empty, only the results of those controls are read."""
    annotations: list[Annotation] = []
    try:
        for task in read_json(path):
            annotations += _parse_task(path, task, control_names)
        for annotation in annotations:
            # JSON can contain a lone surrogate, which cannot be written to the table as UTF-8.
            f"{annotation.label}{annotation.annotator}".encode()
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a Label Studio export of audio tasks in JSON or JSON-MIN format.") from error
    return annotations


def _parse_task(path: Path, task: JsonObject, control_names: Sequence[str]) -> Iterator[Annotation]:
    """Yield the labels of `task`, and an empty label for each annotator who submitted none."""
    unlabelled = _build_unlabelled_annotation(path, task)
    is_from_selection = SELECTION_KEY in task.get("data", task)
    submissions = list(_iterate_submissions(task, control_names)) or [("", [])]
    for annotator, values in submissions:
        template = replace(unlabelled, annotator=annotator)
        annotations = []
        for value in values:
            annotations += _parse_value(value, template, is_from_selection)
        yield from annotations or [template]


def _build_unlabelled_annotation(path: Path, task: JsonObject) -> Annotation:
    """Return an annotation with the recording and the times of `task`, and an empty label."""
    data = task.get("data", task)
    location = f"task {task.get('id', '')}"
    if SELECTION_KEY in data:
        segment = Segment("", float(data["start"]), float(data["stop"]), int(float(data["channel"])))
        recording_names = (str(data["wav"]), str(data["call"]))
        return Annotation(path, location, "", recording_names, segment, str(data[SELECTION_KEY]))
    urls = [re.sub(r"^.*\?d=|\?.*", "", value) for value in data.values() if isinstance(value, str)]
    audio_urls = [url for url in urls if Path(url).suffix.lower() in AUDIO_SUFFIXES]
    audio_path = unquote(audio_urls[0]) if audio_urls else ""
    name_before_upload = re.sub(r"^.*/upload/\d+/[\da-f]{8}-", "", audio_path)
    return Annotation(path, location, "", (audio_path, name_before_upload), Segment("", math.nan, math.nan))


def _iterate_submissions(task: JsonObject, control_names: Sequence[str]) -> Iterator[tuple[str, list[JsonObject]]]:
    """Yield each annotator of `task` with their result values. JSON-MIN has one flat task per annotator."""
    if "data" not in task:
        yield str(task.get("annotator", "")), _get_flat_values(task, control_names)
    for submission in task.get("annotations", ()):
        annotator = submission.get("completed_by") or ""
        if isinstance(annotator, dict):
            annotator = annotator["id"]
        results = [] if submission.get("was_cancelled") else submission["result"]
        if control_names:
            results = [result for result in results if result.get("from_name") in control_names]
        yield str(annotator), [result.get("value", {}) for result in results]


def _get_flat_values(task: JsonObject, control_names: Sequence[str]) -> list[JsonObject]:
    """Return the regions of a JSON-MIN `task`, or else its one choice."""
    regions = []
    for name, value in task.items():
        if isinstance(value, list) and (not control_names or name in control_names):
            regions += [item for item in value if isinstance(item, dict) and "start" in item]
    if regions:
        return regions
    choices = [task[name] for name in control_names or DEFAULT_CONTROL_NAMES if name in task]
    choice = choices[0] if choices else []
    return [choice if isinstance(choice, dict) else {"choices": choice}]


def _parse_value(value: JsonObject, template: Annotation, is_from_selection: bool) -> list[Annotation]:
    """Return a copy of `template` for each label of a result `value`, with the times of its region if it is one."""
    labels = value.get("labels") or value.get("choices") or []
    if isinstance(labels, str):
        labels = [labels]
    if "start" in value:
        region = replace(template.segment, start=float(value["start"]), stop=float(value["end"]))
        if is_from_selection:  # the times are relative to one of the task's two clips, and do not say which
            template = replace(template, error="it is a region, but a task from `select` takes one choice")
        else:
            template = replace(template, segment=region)
    return [replace(template, label=label) for label in labels]
