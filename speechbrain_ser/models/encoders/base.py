"""The input and the interface that speech and text encoders share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from speechbrain_ser.arrays import Samples
from speechbrain_ser.models.component import Component, compute_weights_digest
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.storage.atomic import compute_digest

TRAINING_OPTIONS = ("mode", "top_layers")  # they select the trainable layers, and change no layer's output


@dataclass(frozen=True)
class Utterance:
    """A model's input for one segment.

    Arguments
    ---------
    samples : Samples or None
        The mono waveform at 16 kHz, of shape (samples,). None for a text-only model.
    text : str
        The transcript.
    context : str
        The transcripts of the preceding turns.
    """

    samples: Samples | None = None
    text: str = ""
    context: str = ""


class Encoder(Component):
    """Base class of the modules that convert utterances to hidden states.

    Encoding has two stages. `extract_frozen_features` has no trainable parameter, so its result is cached.
    `hidden_states` continues from that result, and may be trained.

    Attributes
    ----------
    modality : str
        "speech" or "text".
    uses_padding : bool
        Whether a batch is padded to its longest clip.
    supports_int8 : bool
        Whether int8 has been measured to cost the frozen encoder no accuracy.
    width : int
        The hidden size.
    state_count : int
        The number of hidden states that `hidden_states` yields.
    mode : str
        Which layers are trained; "frozen" if none is.
    source : str
        The hub name, or the directory's name without its path, for reports.
    revision : str
        The revision of the pretrained weights.
    """

    modality: ClassVar[str]
    uses_padding: ClassVar[bool] = False
    supports_int8: ClassVar[bool] = False
    width: int
    state_count = 1
    mode = "full"
    source = "none"
    revision = "none"
    _modification_digest = ""  # of user code and frozen weights, where `revision` does not determine them

    @property
    def fingerprint(self) -> str:
        """A digest that is equal for two encoders exactly when their frozen layers compute the same function."""
        options = {name: value for name, value in self.options.items() if name not in TRAINING_OPTIONS}
        return compute_digest([type(self).__name__, options, self.revision, self._modification_digest])

    def refresh_fingerprint(self, code_digest: str = "") -> None:
        """Add the current frozen weights, and the `code_digest` of a user-defined encoder, to the fingerprint."""
        frozen_parameters = [parameter for parameter in self.parameters() if not parameter.requires_grad]
        prefix = f"{self._modification_digest}{code_digest}"
        self._modification_digest = compute_weights_digest([*frozen_parameters, *self.buffers()], prefix)

    @abstractmethod
    def extract_frozen_features(self, utterance: Utterance) -> Tensor:
        """Run the frozen first stage on `utterance`, and return the cacheable input of `hidden_states`."""

    @abstractmethod
    def hidden_states(self, clips: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Run the second stage on a batch, one layer at a time.

        Arguments
        ---------
        clips : Sequence[Tensor]
            The result of `extract_frozen_features` for each clip.

        Yields
        ------
        list[Tensor]
            `state_count` lists, lowest layer first, with one tensor of shape (frames, width) for each clip.
        """

    @property
    def cache_key(self) -> str:
        """A name that is equal for two encoders of one revision exactly when their frozen features are."""
        return type(self).__name__

    def select_runtime(self, runtime: Runtime) -> Runtime:
        """Return `runtime`, or its floating-point equivalent if the encoder pads its batches.

        Padding changes a hidden state by a rounding error, which int8 would amplify into a dependence on the batch.
        """
        return runtime.float_runtime if self.uses_padding else runtime
