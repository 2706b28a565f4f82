"""Components that recipes no longer offer, but that stored models still name."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechbrain_ser.models.pooling import MIN_VARIANCE, Pooling


class AttentiveStatistics(Pooling):
    """The mean and standard deviation of one hidden state, weighted by learned attention over the frames.

    Arguments
    ---------
    width : int
        The encoder's hidden size. The embedding size is twice that.
    states : int
        The encoder's number of hidden states. Unused, but stored in `model.json`.
    layer : int
        The index of the hidden state to pool.
    hidden : int
        The hidden size of the attention network.
    """

    def __init__(self, *, width: int, states: int, layer: int = -1, hidden: int = 128) -> None:
        super().__init__()
        self.width = 2 * width
        self.layer = layer
        self.attention = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))

    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        """Pool `clips`, each of shape (frames, hidden size), to embeddings of shape (clips, 2 * hidden size)."""
        embeddings = []
        for clip in clips:
            frames = functional.layer_norm(clip.float(), clip.shape[-1:])
            weights = self.attention(frames).softmax(0)
            mean = (weights * frames).sum(0)
            variance = (weights * (frames - mean).square()).sum(0)
            embeddings.append(torch.cat([mean, variance.clamp_min(MIN_VARIANCE).sqrt()]))
        return torch.stack(embeddings)
