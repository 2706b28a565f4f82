"""Saving and loading a self-contained model directory: JSON, safetensors and tokenizer files.

Loading runs no code from the directory unless `trust_code` is set.
"""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from speechbrain_ser.config import user_modules
from speechbrain_ser.config.model_source import CHECKPOINT_CONFIG_FILE, DESCRIPTION_FILE
from speechbrain_ser.config.pretrained import get_revision
from speechbrain_ser.errors import InputError
from speechbrain_ser.metrics.alerts import AlertThreshold
from speechbrain_ser.metrics.calibration import Calibration, average_class_priors
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models import legacy  # noqa: F401 - importing it registers its component classes
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.checkpoint_description import describe_checkpoint
from speechbrain_ser.models.checkpoint_model import load_checkpoint_model
from speechbrain_ser.models.component import describe_component, restore_component
from speechbrain_ser.models.description import BranchDescription, ModelDescription
from speechbrain_ser.models.encoders.speech_loading import load_speech_encoder
from speechbrain_ser.models.frozen_weights import FROZEN_WEIGHTS_FILE, link_equal_weights
from speechbrain_ser.models.model import BaseEmotionModel, EmotionModel, LateFusion
from speechbrain_ser.models.usage import Usage, find_input_conflict, merge_usages
from speechbrain_ser.storage.atomic import compute_checksum, compute_digest, compute_file_digest, read_json, write_json
from speechbrain_ser.tasks import restore_output_transform

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
TRAINED_WEIGHTS_FILE = "trained.safetensors"
CHECKPOINT_KEY = "transformers_checkpoint"  # in the model.json that `alerts` adds to a checkpoint
CODE_DIRECTORY = "code"
MAX_ERROR_LENGTH = 300
# The exceptions that a missing, truncated or edited file causes during loading.
LOADING_ERRORS = (OSError, SafetensorError, RuntimeError, ValueError, KeyError, TypeError, AttributeError, ImportError)


def _get_encoder_directory(model_directory: Path, branch_number: int) -> Path:
    return model_directory / f"encoder_{branch_number}"


def _get_member_directory(model_directory: Path, member_number: int) -> Path:
    return model_directory / f"member_{member_number}"


def _is_encoder_weight(weight_name: str) -> bool:
    return ".encoder." in weight_name


# Saving


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Create `destination` as a hard link to the file `source`, or as a copy if the file system cannot link it."""
    try:
        Path(destination).hardlink_to(Path(source).resolve())  # the hub cache consists of symbolic links
    except OSError:
        shutil.copyfile(source, destination)


def _list_frozen_names(model: EmotionModel) -> list[str]:
    return sorted(
        name for name, parameter in model.named_parameters() if not parameter.requires_grad and _is_encoder_weight(name)
    )


def compute_frozen_fingerprint(model: EmotionModel) -> str:
    """Return a digest that is equal for models with the same frozen weights as `model`."""
    return compute_digest([_list_frozen_names(model), [branch.encoder.fingerprint for branch in model.branches]])


def save_model(
    model: EmotionModel,
    model_directory: Path,
    usage: Usage,
    source_files: Mapping[str, Path] | None = None,
    shared_weight_paths: Iterable[Path] = (),
) -> None:
    """Write a model to a new directory.

    Arguments
    ---------
    model : EmotionModel
        The trained model, with its `output_transform` set.
    model_directory : Path
        The directory to create.
    usage : Usage
        The inputs that the model was trained on.
    source_files : Mapping[str, Path] or None
        The files that define user components, by relative path. Those that are not installed are copied.
    shared_weight_paths : Iterable[Path]
        The frozen weight files of other models. One with the same tensors is hard-linked instead of written again.
    """
    trained_weights = model.state_dict()
    frozen_weights = {name: trained_weights.pop(name) for name in _list_frozen_names(model)}

    model_directory.mkdir(parents=True)
    trained_checksum = _save_weights(trained_weights, model_directory / TRAINED_WEIGHTS_FILE)
    frozen_path = model_directory / FROZEN_WEIGHTS_FILE
    if link_equal_weights(frozen_weights, shared_weight_paths, frozen_path):
        frozen_checksum = compute_checksum(frozen_path)
    else:
        frozen_checksum = _save_weights(frozen_weights, frozen_path)
    for branch_number, branch in enumerate(model.branches, 1):
        branch.encoder.save_assets(_get_encoder_directory(model_directory, branch_number))
    _copy_source_files(source_files or {}, model_directory / CODE_DIRECTORY)

    branches = [
        BranchDescription(branch.encoder.get_description(), branch.pooling.get_description())
        for branch in model.branches
    ]
    architecture = {
        "branches": [vars(branch) for branch in branches],
        "fusion": describe_component(model.fusion),
        "head": describe_component(model.head),
        "frozen_identity": compute_frozen_fingerprint(model),
        "checksums": {TRAINED_WEIGHTS_FILE: trained_checksum, FROZEN_WEIGHTS_FILE: frozen_checksum},
    }
    _write_description(model_directory, model.labels, model.output_transform, usage, architecture)


def save_late_fusion(
    member_directories: list[Path], weights: list[float], output_transform: OutputTransform, model_directory: Path
) -> None:
    """Write an ensemble of saved models.

    Arguments
    ---------
    member_directories : list[Path]
        The members' model directories, whose files are hard-linked where possible.
    weights : list[float]
        The weight of each member.
    output_transform : OutputTransform
        The ensemble's own calibration or target scaler.
    model_directory : Path
        The directory to create.
    """
    members = [load_description(directory) for directory in member_directories]
    usage = merge_usages([member.usage for member in members])
    for member_number, directory in enumerate(member_directories, 1):
        shutil.copytree(directory, _get_member_directory(model_directory, member_number), copy_function=link_or_copy)
    _write_description(model_directory, members[0].output_names, output_transform, usage, {"member_weights": weights})


def save_alert_threshold(
    model_directory: Path, output_transform: OutputTransform, alert_threshold: AlertThreshold
) -> None:
    """Store `alert_threshold`, and the `output_transform` that it was fitted under, in `model_directory`."""
    entries = {output_transform.storage_key: vars(output_transform), "alerts": asdict(alert_threshold)}
    write_json(model_directory / DESCRIPTION_FILE, read_description_json(model_directory) | entries)


def _save_weights(weights: dict[str, Tensor], path: Path) -> int:
    """Write `weights` to `path`, and return the file's checksum."""
    try:
        save_file({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, path)
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors ignores the umask
    return compute_checksum(path)


def _copy_source_files(source_files: Mapping[str, Path], code_directory: Path) -> None:
    for relative_path, source_file in source_files.items():
        if not user_modules.is_installed(source_file):
            destination = code_directory / relative_path
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_file, destination)


def _write_description(
    model_directory: Path,
    output_names: list[str],
    output_transform: OutputTransform,
    usage: Usage,
    architecture: dict[str, Any],
) -> None:
    entries = {
        "format_version": FORMAT_VERSION,
        "labels": output_names,
        output_transform.storage_key: vars(output_transform),
        "usage": asdict(usage),
    }
    write_json(model_directory / DESCRIPTION_FILE, entries | architecture)


# Loading


@contextmanager
def _translate_loading_errors(model_directory: Path) -> Iterator[None]:
    try:
        yield
    except LOADING_ERRORS as error:
        cause = str(error)[:MAX_ERROR_LENGTH]
        raise InputError(f"The model in {model_directory} is incomplete or damaged: {cause}") from error


def read_description_json(model_directory: Path) -> dict[str, Any]:
    """Return the JSON of `model.json` in `model_directory` as stored, for editing. Otherwise use `load_description`."""
    if not (model_directory / DESCRIPTION_FILE).is_file():
        if (model_directory / CHECKPOINT_CONFIG_FILE).is_file():
            return {"format_version": FORMAT_VERSION, CHECKPOINT_KEY: True}
        hint = f" Did you mean {model_directory / 'model'}?" if (model_directory / "model").is_dir() else ""
        raise InputError(f"{model_directory} is not a model directory: it has no {DESCRIPTION_FILE}.{hint}")
    return read_json(model_directory / DESCRIPTION_FILE, FORMAT_VERSION)


def load_description(model_directory: Path) -> ModelDescription:
    """Load `model.json` from `model_directory`, with those of its members, and upgrade it to the current format."""
    entries = read_description_json(model_directory)
    with _translate_loading_errors(model_directory):
        if entries.get(CHECKPOINT_KEY):
            return _add_stored_alerts(describe_checkpoint(model_directory), entries)
        description = ModelDescription(
            output_names=entries["labels"],
            output_transform=restore_output_transform(entries),
            usage=_restore_usage(entries["usage"]),
            alert_threshold=AlertThreshold(**entries["alerts"]) if "alerts" in entries else None,
        )
        if entries.get("member_weights"):
            return _add_members(description, entries["member_weights"], model_directory)
        return replace(
            description,
            branches=[BranchDescription(branch["encoder"], branch["pooling"]) for branch in entries["branches"]],
            fusion=entries["fusion"],
            head=entries["head"],
            # Format version 1 has neither of these.
            frozen_fingerprint=entries.get("frozen_identity"),
            checksums=entries.get("checksums", {}),
        )


def _add_stored_alerts(description: ModelDescription, entries: dict[str, Any]) -> ModelDescription:
    """Add to a checkpoint's `description` the threshold and class priors in `entries`, if `alerts` stored them."""
    if "alerts" not in entries:
        return description
    transform = description.output_transform
    stored_transform = type(transform)(**entries[transform.storage_key])
    return replace(description, output_transform=stored_transform, alert_threshold=AlertThreshold(**entries["alerts"]))


def _restore_usage(entries: dict[str, Any]) -> Usage:
    # Format version 1 has no `asr_folder_digest`. Versions 1 and 2, and early models of version 3, have no `int8`.
    entries = {"asr_folder_digest": None, "int8": False} | entries
    return Usage(**{field.name: entries[field.name] for field in fields(Usage)})


def _add_members(description: ModelDescription, weights: list[float], model_directory: Path) -> ModelDescription:
    """Add an ensemble's members to its `description`, and recompute the entries that derive from them."""
    member_numbers = range(1, len(weights) + 1)
    directories = [_get_member_directory(model_directory, member_number) for member_number in member_numbers]
    members = {directory.name: load_description(directory) for directory in directories}

    # In older ensembles the stored usage can mix the transcript settings of several members.
    usage = merge_usages([member.usage for member in members.values()])

    # Format version 1 did not store the class priors that the members assume.
    transform = description.output_transform
    if isinstance(transform, Calibration) and transform.expected_shares is None:
        member_transforms = [member.output_transform for member in members.values()]
        transform = replace(transform, training_shares=average_class_priors(member_transforms, weights))
    return replace(description, output_transform=transform, usage=usage, members=members, member_weights=weights)


def compute_model_fingerprint(model_directory: Path) -> str:
    """Return a digest of the descriptions and weights in `model_directory`. Stored analyses contain this value."""
    if read_description_json(model_directory).get(CHECKPOINT_KEY):
        code_digests = [compute_file_digest(path) for path in sorted(model_directory.glob("*.py"))]
        return compute_digest([get_revision(str(model_directory)), code_digests])
    description_paths = list(model_directory.rglob(DESCRIPTION_FILE))
    # From format version 2, a description contains the checksums of its weights, which then need not be read.
    checksummed_directories = {path.parent for path in description_paths if read_json(path)["format_version"] > 1}
    weight_paths = [
        path for path in model_directory.rglob("*.safetensors") if path.parent not in checksummed_directories
    ]
    return compute_digest([compute_file_digest(path) for path in sorted(description_paths + weight_paths)])


def load_model(model_directory: Path, trust_code: bool = False) -> BaseEmotionModel:
    """Load a saved model on the CPU, in evaluation mode and without gradients.

    Arguments
    ---------
    model_directory : Path
        The directory of a model, an ensemble or a transformers checkpoint.
    trust_code : bool
        Whether the model may import the modules that define its user components.

    Returns
    -------
    BaseEmotionModel
        The model. A missing, unexpected or corrupt weight raises `InputError`.
    """
    return restore_model(load_description(model_directory), model_directory, trust_code)


def restore_model(description: ModelDescription, model_directory: Path, trust_code: bool) -> BaseEmotionModel:
    """Do what `load_model` does, with the `description` of `model_directory` that the caller has loaded."""
    model: BaseEmotionModel
    with _translate_loading_errors(model_directory):
        if description.is_checkpoint:
            model = load_checkpoint_model(description, model_directory, trust_code)
        elif description.members:
            model = _restore_ensemble(description, model_directory, trust_code)
        else:
            model = restore_trainable_model(description, model_directory, trust_code)
    model.output_transform = description.output_transform
    return model.requires_grad_(False).eval()


def restore_trainable_model(description: ModelDescription, model_directory: Path, trust_code: bool) -> EmotionModel:
    """Do what `restore_model` does for a single model, but keep the gradients that its encoders' modes enable."""
    with _translate_loading_errors(model_directory), _verify_checksums(description.checksums, model_directory):
        model = _build_single_model(description, model_directory, trust_code)
        _load_weights(model, description, model_directory)
    model.output_transform = description.output_transform
    return model


def _restore_ensemble(description: ModelDescription, model_directory: Path, trust_code: bool) -> LateFusion:
    members = [
        restore_model(member, model_directory / name, trust_code) for name, member in description.members.items()
    ]
    conflict = find_input_conflict({name: member.usage for name, member in description.members.items()})
    if conflict:
        logger.warning("The ensemble in %s cannot reproduce its scores, because %s.", model_directory, conflict)
    return LateFusion(members, description.member_weights)


@contextmanager
def _verify_checksums(expected_checksums: dict[str, int], model_directory: Path) -> Iterator[None]:
    """Compute the checksums in a thread while the body runs, since building a model leaves one core idle."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        futures = {name: executor.submit(compute_checksum, model_directory / name) for name in expected_checksums}
        yield
    for name, future in futures.items():
        if future.result() != expected_checksums[name]:
            raise ValueError(f"{name} does not match its checksum")


def _build_single_model(description: ModelDescription, model_directory: Path, trust_code: bool) -> EmotionModel:
    code_directory = model_directory / CODE_DIRECTORY
    source_paths = [str(path.relative_to(code_directory)) for path in code_directory.glob("**/*.py")]
    import_context = user_modules.isolate_imports([code_directory], source_paths) if trust_code else nullcontext()
    with import_context:
        branches = [
            _build_branch(branch, description.usage, _get_encoder_directory(model_directory, branch_number), trust_code)
            for branch_number, branch in enumerate(description.branches, 1)
        ]
        fusion = restore_component(description.fusion, model_directory / "fusion", trust_code)
        head = restore_component(description.head, model_directory / "head", trust_code)
    return EmotionModel(description.output_names, branches, fusion, head)


def _build_branch(description: BranchDescription, usage: Usage, encoder_directory: Path, trust_code: bool) -> Branch:
    if description.hub_source:
        encoder = load_speech_encoder(description.hub_source, **description.encoder.get("options", {}))
    else:
        encoder = restore_component(description.encoder, encoder_directory, trust_code)
    branch = Branch(encoder, restore_component(description.pooling, encoder_directory, trust_code))
    branch.reads_context = bool(usage.context_turns)
    branch.trained_in_int8 = bool(usage.int8)
    return branch


def _load_weights(model: BaseEmotionModel, description: ModelDescription, model_directory: Path) -> None:
    if all(branch.hub_source for branch in description.branches):
        frozen_weights = {name: tensor for name, tensor in model.state_dict().items() if _is_encoder_weight(name)}
    else:
        frozen_weights = load_file(model_directory / FROZEN_WEIGHTS_FILE)
    trained_weights = load_file(model_directory / TRAINED_WEIGHTS_FILE)
    model.load_state_dict(frozen_weights | trained_weights, strict=True, assign=True)
