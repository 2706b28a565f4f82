"""Heads: from embeddings of shape (clips, sum(widths)) to logits of shape (clips, classes)."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn

from speechbrain_ser.models.component import Component
from speechbrain_ser.models.pooling import has_content


class PaperHead(Component):
    """The paper's MLP head: dropout, a linear layer of its input's size, tanh, dropout and a linear output layer.

    Arguments
    ---------
    widths : Sequence[int]
        The sizes of the embedding's blocks.
    classes : int
        The number of outputs.
    dropout : float
        The dropout probability.
    max_hidden : int
        The upper limit of the hidden size. The statistics of all layers are too large for a square matrix.
    """

    def __init__(self, *, widths: Sequence[int], classes: int, dropout: float = 0.1, max_hidden: int = 2048) -> None:
        super().__init__()
        input_size = sum(widths)
        hidden_size = min(input_size, max_hidden)
        self.layers = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(input_size, hidden_size),
            nn.Tanh(),
            nn.Dropout(dropout),
            nn.Linear(hidden_size, classes),
        )

    @override
    def forward(self, embeddings: Tensor) -> Tensor:
        return self.layers(embeddings)


class RidgeHead(Component):
    """A linear layer on standardized features, which `training.ridge` fits in closed form.

    Arguments
    ---------
    widths : Sequence[int]
        The sizes of the embedding's blocks.
    classes : int
        The number of outputs.
    """

    def __init__(self, *, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        input_size = sum(widths)
        self.widths = list(widths)
        self.mean: Tensor = nn.Buffer(torch.zeros(input_size))
        self.scale: Tensor = nn.Buffer(torch.ones(input_size))
        self.linear = nn.Linear(input_size, classes)

    def compute_content_mask(self, embeddings: Tensor) -> Tensor:
        """Return a boolean mask with the shape of `embeddings`, which is false in the block of an empty transcript."""
        blocks = embeddings.split(self.widths, dim=1)
        return torch.cat([has_content(block)[:, None].expand_as(block) for block in blocks], dim=1)

    def standardize_embeddings(self, embeddings: Tensor) -> Tensor:
        """Center and scale `embeddings`. An empty transcript's block becomes zeros, so it changes no logit."""
        return (embeddings - self.mean) * self.scale * self.compute_content_mask(embeddings)

    @override
    def forward(self, embeddings: Tensor) -> Tensor:
        return self.linear(self.standardize_embeddings(embeddings))
