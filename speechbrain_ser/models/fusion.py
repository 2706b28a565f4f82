"""Model-level fusion: from the branches' outputs to the embedding that the head classifies."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.errors import InputError
from speechbrain_ser.models.component import Component
from speechbrain_ser.models.pooling import has_content


class Fusion(Component):
    """Base class of fusions, whose `forward` maps one output for each branch to (clips, sum(widths)).

    Attributes
    ----------
    reads_frames : bool
        Whether it needs the frames that the pooling `Frames` returns, rather than embeddings.
    widths : list[int]
        The sizes of the consecutive blocks of its output.
    """

    reads_frames = False
    widths: list[int]


class Concatenation(Fusion):
    """The paper's model-level fusion: concatenate the branches' embeddings, whose sizes are `widths`."""

    def __init__(self, *, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)

    @override
    def forward(self, embeddings: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(embeddings), dim=1)


class _MultiHeadAttention(nn.Module):
    """Attention of (target length, hidden_size) over (source length, hidden_size), for one clip."""

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(hidden_size, hidden_size)
        self.key = nn.Linear(hidden_size, hidden_size)
        self.value = nn.Linear(hidden_size, hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)

    def _split_heads(self, sequence: Tensor) -> Tensor:
        """View (length, hidden_size) as (1, heads, length, head size)."""
        return sequence.unflatten(1, (self.head_count, -1)).transpose(0, 1)[None]

    @override
    def forward(self, target: Tensor, source: Tensor) -> Tensor:
        query = self._split_heads(self.query(target))
        key = self._split_heads(self.key(source))
        value = self._split_heads(self.value(source))
        attention_output = functional.scaled_dot_product_attention(query, key, value)[0]
        return self.output(attention_output.transpose(0, 1).flatten(1))


class CrossAttention(Fusion):
    """Bidirectional attention between speech frames and text tokens, after arXiv:2306.07115.

    The output concatenates the mean of each sequence, and has shape (clips, 2 * width).

    Arguments
    ---------
    widths : Sequence[int]
        The hidden sizes of the speech encoder and the text encoder.
    width : int
        The hidden size of the attention layers.
    heads : int
        The number of attention heads.
    """

    reads_frames = True

    def __init__(self, *, widths: Sequence[int], width: int = 256, heads: int = 4) -> None:
        super().__init__()
        if len(widths) != 2:
            raise InputError(
                f"fusion: CrossAttention takes one speech encoder and one text encoder, but there are {len(widths)}."
            )
        speech_size, text_size = widths
        self.widths = [width, width]
        self.speech_projection = nn.Linear(speech_size, width)
        self.text_projection = nn.Linear(text_size, width)
        self.speech_attention = _MultiHeadAttention(width, heads)
        self.text_attention = _MultiHeadAttention(width, heads)

    @override
    def forward(self, branch_outputs: Sequence[Sequence[Tensor]]) -> Tensor:
        embeddings = []
        for frames, tokens in zip(*branch_outputs, strict=True):
            speech = self.speech_projection(frames)
            text = self.text_projection(tokens)
            text_mask = has_content(tokens[0])  # a tensor rather than a branch, so that it exports to ONNX
            fused_speech = speech + text_mask * self.speech_attention(speech, text)
            fused_text = text_mask * (text + self.text_attention(text, speech))
            embeddings.append(torch.cat([fused_speech.mean(0), fused_text.mean(0)]))
        return torch.stack(embeddings)
