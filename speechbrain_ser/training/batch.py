"""A batch as `EmotionBrain` receives it, and the manifest columns that it exposes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from speechbrain_ser.arrays import Integers
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.models.model import Features
from speechbrain_ser.storage.tables import normalize_header

# These columns hold names, even where every name is a number.
NAME_COLUMNS = {"ID", "speaker", "agent", "label", "call", "source", "text"}


class MissingColumnError(InputError, AttributeError):
    """A Brain reads a column that the manifests lack."""


class ManifestColumns:
    """Convert each column of the manifests when a Brain first reads it.

    Arguments
    ---------
    segments : pd.DataFrame
        The manifest columns of all the segments of the dataset.
    train_rows : Integers
        The fold's training rows, which define the classes of a column.
    device : str
        The device of numeric values.
    """

    def __init__(self, segments: pd.DataFrame, train_rows: Integers, device: str) -> None:
        self._segments = segments
        self._train_rows = train_rows
        self._device = device
        self._numbers: dict[str, Tensor | None] = {}
        self._class_indices: dict[str, Integers] = {}

    def get_values(self, name: str, rows: list[int]) -> Tensor | list[str]:
        """Return the column `name` at `rows`: a float tensor if it is numeric, with NaN where it is empty, or text."""
        if name not in self._numbers:
            self._numbers[name] = self._parse_numbers(name)
        numbers = self._numbers[name]
        if numbers is not None:
            return numbers[rows].to(self._device)
        return self._get_column(name).iloc[rows].fillna("").tolist()

    def get_classes(self, name: str) -> list[str]:
        """Return the sorted distinct values of the column `name` in the training rows, without the empty one."""
        return sorted(set(self._get_strings(name).iloc[self._train_rows]) - {""})

    def get_class_indices(self, name: str) -> Integers:
        """Return for every row the index of its value in `get_classes(name)`, or -1 if the value is not there."""
        if name not in self._class_indices:
            self._class_indices[name] = pd.Index(self.get_classes(name)).get_indexer(self._get_strings(name))
        return self._class_indices[name]

    def _get_column(self, name: str) -> pd.Series:
        headers_by_name = {normalize_header(header): header for header in self._segments.columns}
        header = headers_by_name.get(normalize_header(name))
        if header is None:
            raise MissingColumnError(
                f"brain: the manifests have no column '{name}'.{format_suggestion(name, headers_by_name)} "
                f"Their columns are {', '.join(self._segments.columns)}."
            )
        return self._segments[header]

    def _get_strings(self, name: str) -> pd.Series:
        return self._get_column(name).astype(str).fillna("")

    def _parse_numbers(self, name: str) -> Tensor | None:
        """Return the column `name` as numbers, or None unless it has values and all of them are numbers."""
        strings = self._get_strings(name)
        numbers = pd.to_numeric(strings, errors="coerce")
        is_numeric = numbers.notna().any() and numbers.notna().equals(strings != "")
        if strings.name in NAME_COLUMNS or not is_numeric:
            return None
        return torch.tensor(numbers.to_numpy(), dtype=torch.float32)


@dataclass
class EmotionBatch:
    """A batch of clips. Each manifest column is an attribute too, as in `batch.sex`, and an item, as in `batch["sex"]`.

    A column of numbers is a float tensor of shape (batch_size,) on the model's device, with NaN for an empty cell.
    Any other column is a list of strings.

    Attributes
    ----------
    rows : list[int]
        The index of each clip in the Brain's `segments`.
    features : Features
        For each branch, one unpadded tensor for each clip, on the model's device.
    targets : Tensor
        (batch_size, output_count), on the CPU: distributions over the classes, or standardized ratings.
    weights : Tensor
        (batch_size,), on the CPU: the sample weights, whose mean over the training rows is 1.
    """

    rows: list[int]
    features: Features
    targets: Tensor
    weights: Tensor
    _columns: ManifestColumns = field(repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Any:
        return self._columns.get_values(name, self.rows)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def to(self, device: str | torch.device) -> Self:
        """Return this batch with `targets` and `weights` on `device`."""
        return replace(self, targets=self.targets.to(device), weights=self.weights.to(device))
