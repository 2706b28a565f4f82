"""The YAML keys with plain values, in sections, with their types, ranges, defaults and descriptions.

A module receives only the section that it needs. The docstring below a field is its pydantic `description`; like any
docstring, it is not part of a run's fingerprint. The order of the fields is that of a run's `hyperparams.yaml`.
"""

import codecs
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import normalize_name

AUGMENTATION_NAMES = ("telephone", "g711", "gsm", "amr", "opus", "noise", "noise_10db", "room", "crop", "speed", "gain")
DEFAULT_LEARNING_CURVE_FRACTIONS = (0.125, 0.25, 0.5)


def _validate_augmentation_chain(chain: str) -> str:
    for name in chain.split("+"):
        if name not in AUGMENTATION_NAMES:
            raise ValueError(f"'{name}' is not one of {', '.join(AUGMENTATION_NAMES)}")
    return chain


def _normalize_encoding(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise ValueError(error) from None


def _resolve_model_source(source: str) -> str:
    """Make `source` absolute if it is a directory; otherwise it is a hub name."""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.is_dir() else source


def _resolve_pretrained_model(source: str) -> str:
    """Like `_resolve_model_source`, but "starter" is the bundled model even if a directory has that name."""
    return source if source == "starter" else _resolve_model_source(source)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))


def _expand_learning_curve_flag(value: object) -> object:
    if isinstance(value, bool):
        return list(DEFAULT_LEARNING_CURVE_FRACTIONS) if value else []
    return value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _remove_duplicates(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _sort_unique(names: list[str]) -> list[str]:
    return sorted(set(names))


AcceptScalar = BeforeValidator(_wrap_in_list)  # a single value denotes a list of one
NonEmpty = Field(min_length=1)
type Fraction = Annotated[float, Field(ge=0, lt=1)]
type PositiveFraction = Annotated[float, Field(gt=0, lt=1)]
type AbsolutePath = Annotated[Path, AfterValidator(_make_absolute)]
type ModelSource = Annotated[str, NonEmpty, AfterValidator(_resolve_model_source)]
type PretrainedModel = Annotated[str, NonEmpty, AfterValidator(_resolve_pretrained_model)]
type AugmentationChain = Annotated[str, AfterValidator(_validate_augmentation_chain)]
type NormalizedName = Annotated[str, AfterValidator(normalize_name)]
type Modality = Literal["speech", "text"]


class SettingsSection(BaseModel):
    """The base of the immutable sections. A section ignores the keys of the other sections."""

    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def validate_settings[Section: SettingsSection](
    section: type[Section], values: dict[str, Any], source_name: str
) -> Section:
    """Build one section of settings, or raise an `InputError` that names each invalid key.

    Arguments
    ---------
    section : type[SettingsSection]
        The class of the section.
    values : dict[str, Any]
        The resolved YAML values. They may include the keys of other sections.
    source_name : str
        The recipe's name, or "command line", for the message.

    Returns
    -------
    SettingsSection
        An instance of `section`.
    """
    try:
        return section.model_validate(values)
    except ValidationError as validation_error:
        messages_by_key = {}
        for error in validation_error.errors():
            location = error["loc"]
            depth = 3 if location[0] == "sources" else 1  # as in sources.0.weight
            key = ".".join(map(str, location[:depth]))
            messages_by_key[key] = f"{key}: {error['msg']}, not {error['input']!r}"
        raise InputError(f"{source_name}: {'; '.join(messages_by_key.values())}") from None


class TableSettings(SettingsSection):
    """How a user's table is read. The commands without a YAML file take these keys as options."""

    columns: dict[NormalizedName, str | None] = {}
    """Mapping from column names to the table's headers, such as `{wav: Fichier}`. Null ignores that column."""
    sheet: str | None = None
    """Name of the worksheet to read. Null selects the only sheet with a recognized header."""
    encoding: Annotated[str, AfterValidator(_normalize_encoding)] = "utf-8"
    """Text encoding of a CSV or TSV table, such as `cp1252`."""
    role_channels: dict[NormalizedName, str] = {}
    """Channel of each speaker role, such as `{caller: 0, agent: 1}`, for a table without a channel column."""
    label_map: dict[NormalizedName, NormalizedName | None] = {}
    """Mapping that merges labels, or drops them with null, such as `{excited: happy, other: null}`."""
    labels: list[NormalizedName] | None = None
    """Labels to keep, after `label_map` is applied. Null keeps all."""
    group_by: str | None = None
    """Column whose rows with equal values stay in the same fold. Null groups by speaker."""
    skip_bad_rows: bool = False
    """Whether rows with unusable audio are omitted and listed in `skipped.csv`, instead of being an error."""
    cache_folder: AbsolutePath | None = None
    """Directory of the disk cache. Null selects `$SPEECHBRAIN_SER_CACHE`, or `~/.cache/speechbrain_ser`."""


class CorpusSettings(TableSettings):
    """Which corpus is read, and from where."""

    corpus: str = "CEMO"
    """Corpus reader: CEMO, IEMOCAP, EmoDB, RAVDESS, CREMA-D, RESD, MELD, CaFE, Oreau, custom, or a user's module."""
    data_folder: AbsolutePath | None = None
    """Root directory of the corpus. If it is null, CEMO uses the bundled synthetic sample."""
    download: bool = False
    """Whether EmoDB or RAVDESS is downloaded into `data_folder`."""
    table: AbsolutePath | None = None
    """CSV, TSV or xlsx table of segments, for CEMO and custom. CEMO defaults to `segments.csv` in `data_folder`."""
    label: NormalizedName | None = None
    """Label assigned to every row that contains speech, for a table without a label column."""
    label_match: Literal["consolidated", "both_majors"] = "consolidated"
    """How CEMO's two annotators must agree. `consolidated` takes the macro-class with the most votes, and
    `both_majors` requires their major macro-classes to be equal."""


class SourceSettings(CorpusSettings, extra="forbid"):
    """One item of `sources`."""

    name: Annotated[str, NonEmpty]
    """Prefix of this source's segment IDs and speakers. It defaults to the name of the table or the corpus."""
    weight: PositiveFloat = 1.0
    """Loss weight of each row of this source, before `class_balanced` is applied."""
    train_only: bool = False
    """Whether this source is used for training in every fold, and never for validation or testing."""

    @model_validator(mode="before")
    @classmethod
    def _set_default_name(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        corpus = values.get("corpus", "custom")
        name = Path(str(values.get("table", corpus))).stem
        return {"corpus": corpus, "name": name} | values


class DataSettings(CorpusSettings):
    """What the manifests are built from, and what they must contain."""

    sources: list[SourceSettings] = []
    """Several corpora instead of one. Each takes the corpus and table keys, and `name`, `weight` and `train_only`."""
    source_folds: Literal["leave_one_out", "by_speaker"] = "leave_one_out"
    """How `sources` are split. `leave_one_out` tests on each source in turn, and `by_speaker` makes
    speaker-independent folds over all of them."""
    manifests: AbsolutePath | None = None
    """Directory of existing or edited manifests, which are used instead of preparing a corpus."""
    number_of_folds: Annotated[int, Field(ge=2)] = 5
    """Number of cross-validation folds, for a corpus that does not define its own split."""
    split_seed: NonNegativeInt = 0
    """Random seed of the subset and the folds, which depend only on this value and the data."""
    few_labels: bool = False
    """Whether only the output layer of `pretrained_model` is adapted, in closed form. The folds then have no validation
    split, and the data may have any number of speakers and classes."""
    allow_shared_speakers: bool = False
    """Whether a speaker may occur in more than one split. The report then states the overlap."""
    modalities: Annotated[list[Modality], AcceptScalar, NonEmpty, AfterValidator(_sort_unique)] = ["speech", "text"]
    """Inputs of the model: `speech`, `text`, or both."""
    language: NormalizedName | None = "fr"
    """Language code of the speech, for ASR. Null lets Whisper detect it."""
    transcripts: Literal["manual", "automatic"] = "manual"
    """Which transcripts the text encoder reads. If the corpus has no automatic ones, `asr_model` generates them."""
    asr_model: ModelSource = "openai/whisper-small"
    """Hub name or directory of the Whisper model that generates automatic transcripts."""
    text_context_turns: NonNegativeInt = 0
    """Number of preceding turns of the same call that the text encoder reads as context, up to 128 tokens."""
    soft_labels: bool = False
    """Whether training uses each annotator's vote, from `label_<annotator>` columns or CEMO's major and minor
    labels."""
    targets: Annotated[list[NormalizedName], AcceptScalar, AfterValidator(_remove_duplicates)] = []
    """Numeric columns to predict by regression instead of a label, such as `[arousal, valence]`."""

    @model_validator(mode="before")
    @classmethod
    def _select_multi_corpus_reader(cls, values: Any) -> Any:
        if values.get("sources"):
            return values | {"corpus": "mixture"}
        return values


class ModelSettings(SettingsSection):
    """The pretrained encoders, and which of their parameters are trained."""

    pretrained_model: PretrainedModel | None = None
    """Trained model to start from: `starter`, a model directory or a hub id. Its encoders, poolings, fusion and head
    replace the recipe's, and `speech_mode` and `text_mode` decide what is fine-tuned."""
    pretrained_labels: dict[NormalizedName, NormalizedName | None] = {}
    """Label that continues each class of `pretrained_model`, or null to drop the class, such as
    `{fear: stress, sadness: null}`. Other classes are matched by their English or French names."""
    speech_encoder: Annotated[list[ModelSource], AcceptScalar, NonEmpty] | None = ["LeBenchmark/wav2vec2-FR-3K-large"]
    """Hub name, `name@commit` or directory of the speech encoder, or a list of encoders to use in parallel. Null is
    for a `speech_model` without pretrained weights."""
    speech_mode: Literal["frozen", "conv_frozen", "full", "top_layers"] = "conv_frozen"
    """Trained parameters of the speech encoder: none (`frozen`), all but the convolutions (`conv_frozen`), all
    (`full`), or the last `top_layers` layers."""
    speech_dropout: Fraction | None = None
    """Dropout probability inside the speech encoder. Null keeps the checkpoint's values."""
    speech_layerdrop: Fraction = 0.0
    """Probability of skipping each transformer layer of the speech encoder in a training step."""
    text_encoder: ModelSource = "flaubert/flaubert_large_cased"
    """Hub name, `name@commit` or directory of the text encoder."""
    text_mode: Literal["frozen", "embeddings_frozen", "full", "top_layers"] = "frozen"
    """Trained parameters of the text encoder: none (`frozen`), all but the embeddings (`embeddings_frozen`), all
    (`full`), or the last `top_layers` layers."""
    top_layers: PositiveInt = 4
    """Number of final transformer layers that are trained in the `top_layers` mode."""
    dropout: Fraction = 0.1
    """Dropout probability in the head."""


class MemberSettings(SettingsSection):
    """The member runs: finished runs on the same folds that this run combines or starts from."""

    late_fusion: bool = False
    """Whether the predictions of a speech run and a text run are averaged, instead of training one model."""
    speech_run: AbsolutePath | None = None
    """Directory of the speech-only run for `late_fusion` or `warm_start`. If it is null, one is found or trained."""
    text_run: AbsolutePath | None = None
    """Directory of the text-only run for `late_fusion` or `warm_start`. If it is null, one is found or trained."""
    warm_start: bool = False
    """Whether each fold's branches are initialized from the same fold of the speech run and the text run."""
    ensemble_runs: list[AbsolutePath] = []
    """Directories of finished runs on the same folds, whose predictions are averaged instead of training."""
    fit_fusion_weight: bool = False
    """Whether the weights of a late fusion or an ensemble are fitted on the validation speakers, or are equal."""

    @property
    def combines_runs(self) -> bool:
        """Whether the run averages the predictions of its members, and trains no model."""
        return self.late_fusion or bool(self.ensemble_runs)


class TaskSettings(SettingsSection):
    """Class weighting, model selection and calibration."""

    class_balanced: bool = False
    """Whether the loss gives every class the same total weight."""
    valid_metric: Literal["ua", "wa", "macro_f1", "weighted_f1"] = "ua"
    """Validation metric that selects the best epoch: unweighted accuracy (mean recall), weighted accuracy, or macro or
    weighted F1."""
    calibrate: bool = False
    """Whether a softmax temperature is fitted on held-out speakers and stored in the model."""
    class_shares: dict[NormalizedName, float] | None = None
    """Class priors expected at inference, as fractions, such as `{neutral: 0.85}`. The other classes share the
    remainder. With `pretrained_model`, null estimates them from the random sample of `select`, and `{}` does not."""


class TrainingSettings(SettingsSection):
    """Optimization, the ridge head's search, augmentation and the final model."""

    seed: NonNegativeInt = 0
    """Random seed of training. It does not affect the subset or the folds."""
    lr: PositiveFloat = 1e-4
    """Peak learning rate."""
    lr_encoder: PositiveFloat | None = None
    """Peak learning rate of the encoders. Null selects `lr`."""
    number_of_epochs: PositiveInt = 10
    """Number of training epochs. The epoch with the best validation score is kept."""
    batch_size: PositiveInt = 8
    """Number of segments in a training batch."""
    grad_accumulation_factor: PositiveInt = 1
    """Number of batches whose gradients are accumulated for each optimizer step."""
    schedule: Literal["linear", "constant"] = "linear"
    """Learning-rate schedule. `linear` applies `lr_annealing`, and `constant` disables it."""
    warmup: Fraction = 0.1
    """Fraction of the optimizer steps over which the learning rate rises to `lr`."""
    max_grad_norm: PositiveFloat = 5.0
    """Maximum L2 norm of the gradient; a larger gradient is clipped."""
    ridge_penalties: Annotated[list[PositiveFloat], AcceptScalar, NonEmpty] = [0.1, 0.3, 1.0, 3.0, 10.0]
    """Candidate L2 penalties of `RidgeHead`, as multiples of the feature count. Each fold selects one on held-out
    speakers."""
    speech_depth_tolerance: NonNegativeFloat | None = None
    """Increase in held-out log loss, in nats, that `RidgeHead` accepts in order to remove the last layers of the speech
    encoder. Null keeps every layer."""
    ridge_text_weights: Annotated[list[NonNegativeFloat], AcceptScalar, NonEmpty] = [0.0, 0.3, 1.0, 3.0]
    """Candidate weights of the text features relative to the speech features in `RidgeHead`. Each fold selects one on
    held-out speakers."""
    refit: bool = True
    """Whether `RidgeHead` is refitted on the training and validation speakers after its hyperparameter search."""
    speech_augment: Annotated[list[AugmentationChain], AcceptScalar] = []
    """Named augmentations, such as `telephone` or `speed+telephone`. Each adds one cached copy of every training
    segment."""
    speech_test_channel: AugmentationChain | None = None
    """Named augmentation, such as `telephone`, that is applied to the validation and test audio."""
    learning_curve: Annotated[list[PositiveFraction], AcceptScalar, BeforeValidator(_expand_learning_curve_flag)] = []
    """Fractions of the labelled segments on which each fold is also fitted. True means `[0.125, 0.25, 0.5]`."""
    final_model: Literal["auto", "best_fold", "refit"] = "auto"
    """Content of `model/`: the fold with the best validation score (`best_fold`), or a fit on all the data (`refit`).
    `auto` refits after a complete cross-validation with frozen encoders."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """Numeric precision. `auto` selects `int8` for a frozen Whisper encoder on an x86 CPU, and otherwise `bf16` where
    the hardware supports it, or `fp32`."""


class LaunchSettings(SettingsSection):
    """Where jobs run."""

    launcher: Literal["none", "slurm", "local"] = "none"
    """Where jobs run: in this process (`none`), on Slurm (`slurm`), or one at a time on each local GPU (`local`)."""
    slurm_partition: str | None = None
    """Slurm partition to submit to."""
    slurm_account: str | None = None
    """Slurm account to charge."""
    slurm_qos: str | None = None
    """Slurm quality of service."""
    slurm_constraint: str | None = None
    """Node features that each Slurm job requires, such as `a100`."""
    slurm_gres: str | None = None
    """Generic resources of each Slurm job, such as `gpu:1`."""
    slurm_time: PositiveInt = 1200
    """Time limit of each Slurm job in minutes. A job that reaches it is requeued, and resumes."""
    slurm_cpus: PositiveInt = 4
    """Number of CPU cores for each Slurm job."""
    slurm_mem: str | None = None
    """Memory of each Slurm job, with its unit, such as `32G`."""
    slurm_setup: Annotated[list[str], AcceptScalar] = []
    """Shell commands to run at the start of each Slurm job, such as `["module load cuda"]`."""


class WorkerSettings(LaunchSettings):
    """The options with which `analyze` and `transcribe` distribute their work."""

    jobs: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Number of worker processes, local or on Slurm. Null lets the launcher determine it."""


class RunSettings(LaunchSettings):
    """Which runs are executed, where and how. None of these keys is part of a run's fingerprint."""

    folds: Annotated[list[PositiveInt], AcceptScalar, NonEmpty] | None = None
    """Numbers of the folds to run, counted from 1, such as `1` or `[1, 2]`. Null runs all."""
    seeds: Annotated[int, Field(ge=1, le=1000)] | Annotated[list[NonNegativeInt], NonEmpty] | None = None
    """Number of consecutive seeds starting at `seed`, or a list of seeds. Each seed is a separate run."""
    results_folder: AbsolutePath = Path("results")
    """Parent directory of the runs that have no `output_folder`."""
    output_folder: AbsolutePath | None = None
    """Directory of the run. Null selects `<results_folder>/<corpus>/<recipe>-<fingerprint>`."""
    device: str = "auto"
    """Torch device, such as `cpu` or `cuda:0`. `auto` selects CUDA if it is available."""
    gradient_checkpointing: bool = False
    """Whether the encoders recompute activations in the backward pass, which uses less memory and more time."""
    report_by: Annotated[list[NormalizedName], AcceptScalar, AfterValidator(_remove_duplicates)] = []
    """Columns of the manifests by whose values the results are also reported, with intervals, such as `[sex]`."""


SETTINGS_SECTIONS = (DataSettings, ModelSettings, MemberSettings, TaskSettings, TrainingSettings, RunSettings)
