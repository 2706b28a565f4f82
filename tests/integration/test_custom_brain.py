"""A user's Brain: the manual's examples, its keys, columns and modules, and the messages for its mistakes."""

import importlib.util
import json
import re
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import speechbrain_ser
from speechbrain_ser import EmotionClassifier, InputError, SweepResult, cli
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.jobs.error_reporting import EXIT_INTERRUPTED
from speechbrain_ser.models import PaperHead, RidgeHead
from speechbrain_ser.training import EmotionBrain
from tests.support.common import PAPER_RECIPE, build_arguments, run_cli
from tests.support.interrupts import has_same_predictions, interrupt_at
from tests.support.manual_examples import write_example_files
from tests.support.training_runs import read_probabilities

STOPPER = "!new:speechbrain.utils.epoch_loop.EpochCounterWithStopper"
TENSORBOARD = "!name:speechbrain.utils.train_logger.TensorboardLogger"
USER_SOURCE = """
import json
import torch
from speechbrain_ser.training import EmotionBrain

class Recorder(EmotionBrain):
    def on_stage_start(self, stage, epoch=None):
        pass

    def on_stage_end(self, stage, stage_loss, epoch=None):
        pass

    def compute_objectives(self, predictions, batch, stage):
        batch = batch.to(self.device)
        record = {"ID": batch.ID, "accent": batch.accent, "age": batch.age.tolist(), "lr": self.hparams.lr}
        record |= {"scale": self.hparams.text_scale, "encoder": self.hparams.speech_mode}
        json.dump(record, open("record.json", "w"))
        return torch.nn.functional.cross_entropy(predictions.logits, batch.targets)

class Negated(EmotionBrain):
    def compute_forward(self, batch, stage):
        output = super().compute_forward(batch, stage)
        return output._replace(logits=-output.logits)

class NoStage(EmotionBrain):
    def compute_forward(self, batch):
        pass

class Misspelt(EmotionBrain):
    def compute_objectives(self, predictions, batch, stage):
        return batch.speakr

class Unregistered(EmotionBrain):
    def on_fit_start(self):
        self.second_head = torch.nn.Linear(self.model.width, 2)
        super().on_fit_start()

class Sum(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.widths = widths[:1]

    def forward(self, embeddings):
        return embeddings[0] + embeddings[1]

class TwoArguments(Sum):
    def forward(self, speech, text):
        return speech + text

class NoWidths(torch.nn.Module):
    def forward(self, embeddings):
        return embeddings[0]

class OneOutput(torch.nn.Module):
    def forward(self, embeddings):
        return embeddings[:, :1]

class FirstAxisMean(torch.nn.Module):
    def forward(self, frames):
        return frames.mean(0)

def compute_loss(logits, embeddings, labels):
    pass
"""


@pytest.fixture(autouse=True)
def _write_user_module():
    Path("user.py").write_text(USER_SOURCE)


@pytest.fixture
def overrides(tiny_overrides):
    return tiny_overrides | {"folds": 1, "modalities": "speech", "speech_mode": "frozen"}


@pytest.fixture
def example_overrides(encoders):
    write_example_files("docs/guides/write-a-brain.md")
    return {"speech_encoder": encoders["whisper"], "folds": 1, "number_of_epochs": 2, "precision": "fp32"}


def test_manual_losses_act_through_their_weights(example_overrides):
    def train_probabilities(recipe_name, **weights):
        return read_probabilities(speechbrain_ser.train(recipe_name, **example_overrides, **weights).directory)

    # Without clipping, an auxiliary head with a weight of 0 cannot reach the model.
    example_overrides["max_grad_norm"] = 1e9
    baseline = train_probabilities("projection.yaml")
    assert train_probabilities("adversarial.yaml", adversarial_weight=0).equals(baseline)
    assert not train_probabilities("adversarial.yaml").equals(baseline)
    assert not train_probabilities("multitask.yaml").equals(baseline)


def test_auxiliary_module_resumes_exactly(example_overrides, monkeypatch):
    example_overrides |= {"lr": 0.01, "train_logger": TENSORBOARD}
    run_cli("train", "adversarial.yaml", **example_overrides, output_folder="uninterrupted")
    arguments = build_arguments("train", "adversarial.yaml", **example_overrides, output_folder="resumed")
    interrupt_at(monkeypatch, 2, 1)
    assert cli.main(arguments) == EXIT_INTERRUPTED
    run_cli(*arguments)
    assert has_same_predictions("uninterrupted", "resumed")
    assert [path.name for path in Path("resumed/model/code").iterdir()] == ["projection.py"]
    events = EventAccumulator("resumed/fold_1").Reload()
    assert [event.step for event in events.Scalars("ua/valid")] == [1, 2]


def test_brain_gets_columns_and_keys(overrides, table_copy):
    table = pd.read_csv(table_copy).assign(Accent=lambda rows: rows["speaker"] + "'s", age=lambda rows: rows.index)
    table.assign(ID=table["age"].map("clip{}".format)).to_csv(table_copy, index=False)
    overrides |= {"table": table_copy, "brain": "!name:user.Recorder", "text_scale": 1e-05, "lr": 0.01}
    result = speechbrain_ser.train(PAPER_RECIPE, **overrides)
    record = json.loads(Path("record.json").read_text())
    row_indices = [int(segment_id.removeprefix("clip")) for segment_id in record.pop("ID")]
    expected_accents = table["Accent"][row_indices].tolist()
    assert record == {"accent": expected_accents, "age": row_indices, "lr": 0.01, "scale": 1e-05, "encoder": "frozen"}
    assert len(result.metrics["per_fold"][0]["history"]) == 2


def test_user_key_identifies_the_run():
    recipes = [
        load_recipe(PAPER_RECIPE, ["--brain=!name:user.Recorder", "--modalities=speech", f"--text_scale={scale}"])
        for scale in (1, 2)
    ]
    assert recipes[0].fingerprint != recipes[1].fingerprint


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("brain", "!name:user.Sum", "subclass of speechbrain_ser.training.EmotionBrain"),
        ("brain", "!name:user.NoStage", "compute_forward(self, batch, stage)"),
        ("brain", "!name:user.Negated", "changes the logits in the validation stage"),
        ("brain", "!name:user.Unregistered", "second_head has trainable weights, but it is not in self.modules"),
        ("brain", "!name:user.Misspelt", "no column 'speakr'. Did you mean 'speaker'?"),
        ("fusion", "!name:user.TwoArguments", "forward(self, embeddings)"),
        ("fusion", "!name:user.NoWidths", "sets self.widths"),
        ("head", "!name:user.OneOutput", "returns the shape (3, 1)"),
        ("speech_pooling", "!name:user.FirstAxisMean", "maps (1, frames, width) to a vector"),
        ("compute_cost", "!name:user.compute_loss", "compute_cost(log_probabilities, labels)"),
        ("epoch_counter", 5, "epoch_counter must be a counter"),
        ("modules", "{head: 3}", "modules must map names"),
        ("head", torch.nn.Identity(), "Pass its class"),
        ("compute_cost", lambda *_: 0, "save it in a .py file"),
    ],
)
def test_wrong_interface_is_described(overrides, key, value, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        speechbrain_ser.train(PAPER_RECIPE, **overrides | {key: value})


def test_misspelt_user_key_is_rejected():
    with pytest.raises(InputError, match=r"'text_scal', which user\.py never mentions\. Did you mean 'text_scale'"):
        load_recipe(PAPER_RECIPE, ["--brain=!name:user.Recorder", "--text_scal=1"])


def test_missing_tensorboard_names_the_extra(overrides, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tensorboard" else find_spec(name))
    with pytest.raises(InputError, match=re.escape(".[tensorboard]")):
        speechbrain_ser.train(PAPER_RECIPE, **overrides, train_logger=TENSORBOARD)


def test_encoders_train_at_lr_encoder(overrides, monkeypatch):
    rates_by_step = []

    def record_rates(optimizer):
        rates_by_step.append({name: group["lr"] for group in optimizer.param_groups for name in group["param_names"]})

    monkeypatch.setattr(torch.optim.SGD, "step", record_rates)
    overrides |= {"speech_mode": "conv_frozen", "lr": 0.1, "lr_encoder": 0.001}
    speechbrain_ser.train(PAPER_RECIPE, **overrides, optimizer=partial(torch.optim.SGD, lr=0.1))
    for rates, factor in zip(rates_by_step, (0.5, 1, 0.8, 0.6, 0.4, 0.2), strict=True):
        expected_rates = {name: factor * (0.1 if name.startswith("model.head") else 0.001) for name in rates}
        assert rates == pytest.approx(expected_rates)
        assert len(set(expected_rates.values())) == 2


def test_resumed_stopper_counts_earlier_epochs(overrides, monkeypatch):
    ua_by_epoch = {1: 30, 2: 50, 3: 40, 4: 45, 5: 90}
    monkeypatch.setattr(EmotionBrain, "compute_valid_metrics", lambda self: {"ua": ua_by_epoch[self.progress.epoch]})
    stopper = f"{STOPPER} {{limit: 5, limit_to_stop: 2, limit_warmup: 0, direction: max}}"
    arguments = build_arguments("train", PAPER_RECIPE, **overrides, epoch_counter=stopper, output_folder="run")
    interrupt_at(monkeypatch, 4, 1)
    assert cli.main(arguments) == EXIT_INTERRUPTED
    run_cli(*arguments)
    fold = json.loads(Path("run/fold_1/fold.json").read_text())
    assert [epoch["valid_ua"] for epoch in fold["history"]] == [30, 50, 40, 45]
    assert fold["choices"]["best_epoch"] == 2


@pytest.mark.usefixtures("tones_are_speech")
@pytest.mark.parametrize("head", [RidgeHead, PaperHead])
def test_merging_fusion_works_under_each_head(overrides, head):
    overrides |= {"modalities": ["speech", "text"], "fusion": "!name:user.Sum", "head": head}
    result = speechbrain_ser.train(PAPER_RECIPE, **overrides)
    segment = pd.read_csv(result.directory / "manifests/fold_1/test.csv").iloc[0]
    classifier = EmotionClassifier(result.model_directory, trust_code=True, precision="fp32")
    prediction = classifier.classify_file(segment["wav"], text=segment["text"])
    scored_row = result.predictions.set_index("ID").loc[segment["ID"]]
    expected_probabilities = {label: scored_row[f"p_{label}"] for label in classifier.labels}
    assert prediction.probabilities == pytest.approx(expected_probabilities, abs=1e-4)


def test_python_sweep_restores_torch_settings(overrides, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    result = speechbrain_ser.train(PAPER_RECIPE, **overrides, head=RidgeHead, seeds=range(2))
    assert isinstance(result, SweepResult)
    assert [run.metrics["seed"] for run in result.runs] == [0, 1]
    assert "UA" in result.summary
    assert torch.backends.cudnn.benchmark
