"""The flattened `hyperparams.yaml` of a run describes the same run."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.run_directory import compute_run_fingerprint
from tests.support.common import MODELS_TAG, PAPER_RECIPE, build_arguments

RECIPES = [PAPER_RECIPE, "hparams/calls.yaml", "hparams/cnn_bilstm.yaml", "recipes/starter/speech/starter.yaml"]
LABELS = st.sampled_from(["01", "1.0", "no", "2020-01-01", "colère", "fear"])
OVERRIDES = st.fixed_dictionaries(
    {},
    optional={
        "lr": st.floats(1e-9, 1),
        "seed": st.integers(0, 2**31),
        "modalities": st.sampled_from(["speech", "text", "[text, speech]"]),
        "labels": st.lists(LABELS, min_size=1, max_size=3).map(lambda labels: f"[{', '.join(labels)}]"),
        "label_map": st.builds("{{{}: {}}}".format, LABELS, LABELS),
        "columns": st.text("aé #:'01", min_size=1, max_size=6).map(lambda header: json.dumps({"wav": header})),
        "group_by": st.sampled_from(["01", "no", "a: b", "call #1"]),
        "learning_curve": st.sampled_from(["true", "0.5", "[0.25, 0.5]"]),
        "head": st.sampled_from([f"{MODELS_TAG}RidgeHead", f"{MODELS_TAG}PaperHead {{dropout: !ref <dropout>}}"]),
        "wav_augment": st.just("[!new:speechbrain_ser.augment.Noise {snr_low: 5}]"),
    },
)


@settings(max_examples=12)
@given(recipe_path=st.sampled_from(RECIPES), overrides=OVERRIDES)
def test_flattened_yaml_keeps_fingerprint(recipe_path, overrides, tmp_path):
    recipe = load_recipe(recipe_path, build_arguments(**overrides))
    path = tmp_path / "hyperparams.yaml"
    path.write_text(recipe.text, encoding="utf-8")
    reloaded_recipe = load_recipe(path)
    assert reloaded_recipe.find_differences(recipe.fingerprint) == {}
    assert compute_run_fingerprint(reloaded_recipe, {}) == compute_run_fingerprint(recipe, {})
