"""Selection and loading of the ASR model that transcribes a classifier's input."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from speechbrain_ser.config.pretrained import get_revision
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.models.usage import Usage

if TYPE_CHECKING:  # the module imports transformers, which a speech-only model does not need
    from speechbrain_ser.asr.transcriber import Transcriber

DEFAULT_ASR_MODEL = "openai/whisper-small"


@dataclass(frozen=True)
class TranscriberLoader:
    """Identifies a classifier's ASR model, which is loaded only when a transcript is needed.

    Arguments
    ---------
    asr_model : str
        The hub name or directory of a Whisper model.
    language : str or None
        The language code of the speech.
    expected_digest : str or None
        The digest that the directory `asr_model` must have, or None to accept any model.
    """

    asr_model: str
    language: str | None
    expected_digest: str | None

    @classmethod
    def from_usage(cls, usage: Usage, asr_model: str | None, language: str | None) -> Self:
        """Select the settings in the model's `usage`, unless `asr_model` or `language` overrides them."""
        return cls(
            asr_model=asr_model or usage.asr_model or DEFAULT_ASR_MODEL,
            language=language or usage.language,
            expected_digest=None if asr_model else usage.asr_folder_digest,
        )

    def load_transcriber(self, runtime: Runtime) -> Transcriber:
        """Load the ASR model with the device and precision of `runtime`."""
        from speechbrain_ser.asr.transcriber import Transcriber

        if self.expected_digest and not self._matches_digest():
            raise InputError(
                f"This model was trained with the ASR model in a directory named {self.asr_model}. "
                "Pass that directory's path with --asr_model."
            )
        return Transcriber(self.asr_model, self.language, str(runtime.device), runtime.precision, "asr_model")

    def _matches_digest(self) -> bool:
        return Path(self.asr_model).is_dir() and get_revision(self.asr_model) == self.expected_digest
