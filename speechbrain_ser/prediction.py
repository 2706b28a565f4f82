"""The result of an emotion model for one segment."""

from dataclasses import dataclass, field

from speechbrain_ser.arrays import Samples


@dataclass(frozen=True)
class Prediction:
    """The result of an emotion model for one clip.

    Attributes
    ----------
    label : str or None
        The most probable class. None from a regression model, and for a rejected clip.
    probabilities : dict[str, float]
        The probability of each class. Empty when `label` is None.
    text : str or None
        The transcript that the model read. None from a model without a text encoder, and for a rejected clip.
    reason : str
        Why the clip was rejected: "too short", "silent" or "no speech". Empty if it was not.
    alert : bool or None
        Whether the alert score is above the model's threshold. None without a threshold, and for a rejected clip.
    embedding : Samples or None
        The input of the model's head, of shape (width,). None for a rejected clip.
    ratings : dict[str, float]
        From a regression model, the value of each target in the units of the training data. Otherwise empty.
    """

    label: str | None
    probabilities: dict[str, float] = field(default_factory=dict)
    text: str | None = None
    reason: str = ""
    alert: bool | None = None
    embedding: Samples | None = field(default=None, repr=False, compare=False)
    ratings: dict[str, float] = field(default_factory=dict)
