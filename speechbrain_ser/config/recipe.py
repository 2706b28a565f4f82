"""A merged recipe: its sections of settings, the objects that it builds, and its fingerprint."""

import copy
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from speechbrain_ser.config import settings, user_modules
from speechbrain_ser.config.run_inputs import PACKAGE_CODE, format_user_code_key
from speechbrain_ser.config.yaml_entries import dump_entry, find_references, load_entries, parse_yaml
from speechbrain_ser.errors import raise_if_errors
from speechbrain_ser.storage.atomic import compute_file_digest
from speechbrain_ser.storage.source_code import compute_source_digest

# SpeechBrain's run options, which are passed to the Brain. Those that are also YAML keys, like `device`, are omitted.
_IDENTIFYING_RUN_OPTIONS = (
    "debug",
    "debug_batches",
    "debug_epochs",
    "optimizer_step_limit",
    "remove_vector_weight_decay",
)
RUN_OPTIONS = {
    *_IDENTIFYING_RUN_OPTIONS,
    "ckpt_interval_minutes",
    "ckpt_interval_steps",
    "compile",
    "compile_mode",
    "compile_using_dynamic_shape_tracing",
    "compile_using_fullgraph",
    "debug_persistently",
    "distributed_backend",
    "eval_precision",
    "find_unused_parameters",
    "nonfinite_patience",
    "noprogressbar",
    "skip_nonfinite_grads",
    "test_only",
    "tqdm_colored_bar",
}
COMPONENT_KEYS = ("speech_model", "text_model", "speech_pooling", "text_pooling", "fusion", "head")
# Data may be moved, so a run is identified by the content of its data, not by its location.
_DATA_LOCATION_KEYS = {"data_folder", "table", "manifests", "cache_folder", "download"}
NON_IDENTIFYING_KEYS = {*_DATA_LOCATION_KEYS, *settings.RunSettings.model_fields, "train_logger", "sweep"}
_OBJECT_TAG_PATTERN = re.compile(r"!(?:new|name|module|apply|applyref|include):([\w.]*)")


class Recipe:
    """The validated configuration of one run. Constructing it builds no object and imports no user code.

    Arguments
    ---------
    name : str
        The recipe's name, for messages and for the name of the run directory.
    entries : dict[str, str]
        The YAML text of every top-level key.
    run_options : Mapping[str, Any]
        SpeechBrain's run options from the command line.
    files : Sequence[Path]
        The YAML files that were merged.

    Attributes
    ----------
    data, model, members, task, training, execution : SettingsSection
        The sections of `settings.py`.
    values : dict[str, Any]
        The JSON-serializable value of every key. An object is represented by its YAML text, on one line.
    object_keys : set[str]
        The keys whose values are objects, or contain objects.
    import_directories : list[Path]
        The directories that are searched for user modules.
    """

    def __init__(
        self, name: str, entries: dict[str, str], run_options: Mapping[str, Any] = {}, files: Sequence[Path] = ()
    ) -> None:
        self.name = name
        self.entries = entries
        self.run_options = dict(run_options)
        self.files = files
        directories = [path.parent for path in files]
        self.import_directories = list(dict.fromkeys([*directories, Path.cwd()]))

        object_keys = {key for key in entries if self._find_object_names([key])}
        plain_values = self._load_plain_values(entries.keys() - object_keys)
        raise_if_errors(name, [f"{key}: must be a plain value" for key in _list_plain_keys() if key in object_keys])
        self.object_keys = object_keys
        self.data = settings.validate_settings(settings.DataSettings, plain_values, name)
        self.model = settings.validate_settings(settings.ModelSettings, plain_values, name)
        self.members = settings.validate_settings(settings.MemberSettings, plain_values, name)
        self.task = settings.validate_settings(settings.TaskSettings, plain_values, name)
        self.training = settings.validate_settings(settings.TrainingSettings, plain_values, name)
        self.execution = settings.validate_settings(settings.RunSettings, plain_values, name)

        self.values = plain_values | {key: _format_object_value(entries[key]) for key in object_keys}
        for section in (self.data, self.model, self.members, self.task, self.training, self.execution):
            self.values |= section.model_dump(mode="json", exclude={"sources": {"__all__": _DATA_LOCATION_KEYS}})

    @property
    def text(self) -> str:
        """The flattened YAML file, which stock HyperPyYAML loads."""
        return "".join(self.entries.values())

    @property
    def encoders(self) -> list[tuple[str, str]]:
        """The modality and the source of each pretrained encoder."""
        sources = {"speech": self.model.speech_encoder or [], "text": [self.model.text_encoder]}
        return [(modality, source) for modality in self.data.modalities for source in sources[modality]]

    @property
    def has_custom_brain(self) -> bool:
        """Whether `brain` names a class other than the default."""
        return _has_custom_brain(self.values)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The settings and run options that can change this recipe's results."""
        run_options = {key: self.run_options[key] for key in _IDENTIFYING_RUN_OPTIONS if self.run_options.get(key)}
        return get_effective_settings(self.values) | run_options

    @property
    def code_digests(self) -> dict[str, str]:
        """The digests of the user's files and the package's modules that compute this recipe's results."""
        keys = self.fingerprint.keys() & self.entries.keys()
        digests = {}
        for module_path, path in self.find_user_modules(keys).items():
            digests[format_user_code_key(module_path)] = compute_file_digest(path)
        names = ["speechbrain_ser.training", *self._find_object_names(keys)]
        if "text" in self.data.modalities and self.data.transcripts == "automatic":
            names.append("speechbrain_ser.asr.transcriber")
        digests[PACKAGE_CODE] = compute_source_digest(*names)
        return digests

    def with_overrides(self, name: str | None = None, **values: Any) -> Recipe:
        """Return a copy in which `values` replace the entries of their keys, and `name`, if set, the name."""
        entries = dict(self.entries)
        for key, value in values.items():
            entries[key] = dump_entry(key, str(value) if isinstance(value, Path) else value)
        return Recipe(name or self.name, entries, self.run_options, self.files)

    def _load_plain_values(self, keys: Collection[str]) -> dict[str, Any]:
        """Return the values of `keys`. HyperPyYAML is slow, so it loads only the entries that are not defaults."""
        default_entries = get_default_entries()
        changed_keys = [key for key in keys if self.entries[key] != default_entries.get(key)]
        values = copy.deepcopy(_get_plain_defaults())
        values |= load_entries(self._select_entries(changed_keys).values(), self.name)
        return {key: values[key] for key in self.entries if key in keys}

    def _select_entries(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the entries of `keys` and those that they refer to, transitively, in file order."""
        selected_keys = set(keys)
        pending_keys = list(selected_keys)
        while pending_keys:
            references = find_references(self.entries[pending_keys.pop()])
            new_keys = (references & self.entries.keys()) - selected_keys
            selected_keys |= new_keys
            pending_keys.extend(new_keys)
        return {key: entry for key, entry in self.entries.items() if key in selected_keys}

    def _find_object_names(self, keys: Iterable[str]) -> list[str]:
        """Return the dotted names in the object tags on which `keys` depend."""
        return _OBJECT_TAG_PATTERN.findall("".join(self._select_entries(keys).values()))

    def find_user_modules(self, keys: Iterable[str]) -> dict[str, Path]:
        """Return the user's source files on which `keys` depend, by their paths relative to the import root."""
        return user_modules.find_source_files(self._find_object_names(keys), self.import_directories)

    def isolate_imports(self) -> AbstractContextManager[None]:
        """Return a context in which the recipe's user modules, corpus readers included, are imported from source."""
        corpus_names = [section.corpus for section in (self.data, *self.data.sources)]
        names = [*_OBJECT_TAG_PATTERN.findall(self.text), *corpus_names]
        source_files = user_modules.find_source_files(names, self.import_directories)
        module_paths = [name for name, path in source_files.items() if not user_modules.is_installed(path)]
        return user_modules.isolate_imports(self.import_directories, module_paths)

    def build_objects(self, *keys: str) -> dict[str, Any]:
        """Build new objects for `keys`. `COMPONENT_KEYS` and `brain` yield callables, which each fold calls."""
        entries = self._select_entries(keys)
        for key in (*COMPONENT_KEYS, "brain"):
            if key in entries:
                entries[key] = entries[key].replace(f"{key}: !new:", f"{key}: !name:")
        with self.isolate_imports():
            return load_entries(entries.values(), self.name)

    def find_differences(self, fingerprint: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """Compare this recipe with a stored fingerprint.

        Arguments
        ---------
        fingerprint : Mapping[str, Any]
            The `settings` of a `run.json`. A missing key has its default value.

        Returns
        -------
        dict[str, tuple[Any, Any]]
            The stored value and the current value of each identifying key that differs, sorted by key.
        """
        stored_values = _get_default_values() | dict(fingerprint)
        current_values = _get_default_values() | self.fingerprint
        differences = {}
        for key in sorted((stored_values.keys() | current_values.keys()) - NON_IDENTIFYING_KEYS):
            if stored_values.get(key) != current_values.get(key):
                differences[key] = (stored_values.get(key), current_values.get(key))
        return differences


def _list_plain_keys() -> list[str]:
    return [key for section in settings.SETTINGS_SECTIONS for key in section.model_fields]


def _format_object_value(entry: str) -> str:
    """Return the value of `entry` on one line, without the key or the '' that PyYAML writes after a bare tag."""
    _, *tokens = entry.replace("''", "").split()
    return " ".join(tokens)


def _has_custom_brain(values: Mapping[str, Any]) -> bool:
    return values["brain"] != _get_default_values()["brain"]


def get_effective_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `values` that can change the results, with the default for each missing key."""
    values = _get_default_values() | dict(values)
    modalities = values["modalities"]
    unused_prefixes: tuple[str, ...] = ()
    if len(modalities) <= 1:
        unused_prefixes += ("ridge_text_weights",)
    if "speech" not in modalities:
        unused_prefixes += ("speech_", "wav_augment")
    if "text" not in modalities:
        unused_prefixes += ("text_", "transcripts", "asr_model")
    unused_keys = {key for key in values if key.startswith(unused_prefixes)}
    if _has_custom_brain(values):  # it may read any of the user's keys
        unused_keys &= get_default_entries().keys()
    return {key: value for key, value in values.items() if key not in NON_IDENTIFYING_KEYS | unused_keys}


@cache
def get_default_entries() -> dict[str, str]:
    """Return the YAML text of every key's default, from `settings.py` and `defaults.yaml`."""
    entries = {}
    for section in settings.SETTINGS_SECTIONS:
        for key, value in section().model_dump(mode="json").items():
            entries[key] = yaml.safe_dump({key: value})
    defaults_text = Path(__file__).with_name("defaults.yaml").read_text("utf-8")
    for key, value in parse_yaml(defaults_text, "defaults").items():
        entries[key] = dump_entry(key, value)
    return entries


@cache
def _get_plain_defaults() -> dict[str, Any]:
    """Return the default of each key whose default entry has no tag, and so no object and no reference."""
    return yaml.safe_load("".join(entry for entry in get_default_entries().values() if "!" not in entry))


@cache
def _get_default_values() -> dict[str, Any]:
    return Recipe("defaults", get_default_entries()).values
