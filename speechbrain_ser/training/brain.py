"""The SpeechBrain `Brain` that trains every model that has no closed-form solution. Read this file first.

To change the training, subclass `EmotionBrain` in a file of your own, and name the subclass in the recipe:

    brain: !name:my_module.MyBrain

The batches are defined in batch.py. The base class, in resumable_brain.py, adds gradient accumulation, the selection
of the best epoch and exact resumption.
"""

from functools import partial
from typing import override

import numpy as np
import speechbrain as sb
import torch
from torch import Tensor, nn

from speechbrain_ser.models.component import call_with_supported_arguments
from speechbrain_ser.models.model import ModelOutput
from speechbrain_ser.training.batch import EmotionBatch
from speechbrain_ser.training.parameter_groups import build_parameter_groups
from speechbrain_ser.training.resumable_brain import ResumableBrain

IGNORED_CLASS_INDEX = -100  # the default `ignore_index` of torch's losses


class EmotionBrain(ResumableBrain):
    """Train a model on one fold. Each fold gets a new model and a new Brain.

    SpeechBrain's hooks, such as `on_stage_start` and `on_stage_end`, are empty, so a subclass may define them freely.

    Attributes
    ----------
    hparams : SimpleNamespace
        Every key of the recipe, including the user's own.
    modules : torch.nn.ModuleDict
        `model`, and the auxiliary modules. All of them are trained and checkpointed, and only `model` is saved.
    model : EmotionModel
        The encoders, poolings, fusion and head. `model.width` is the size of the embeddings.
    segments : pd.DataFrame
        The rows of the manifests. `batch.rows` and `split.train` index them.
    split : FoldSplit
        The fold's number, and its `train` and `valid` rows.
    """

    @override
    def build_modules(self) -> dict[str, nn.Module]:
        """Return the auxiliary modules to add to `self.modules`, by default those of the recipe's `modules`."""
        return dict(self.hparams.modules)

    @override
    def compute_forward(self, batch: EmotionBatch, stage: sb.Stage) -> ModelOutput:
        """Return the `logits` (batch_size, output_count) and `embeddings` (batch_size, embedding_size) of `batch`."""
        return self.modules.model(batch.features)

    @override
    def compute_objectives(self, predictions: ModelOutput, batch: EmotionBatch, stage: sb.Stage) -> Tensor:
        """Return the recipe's `compute_cost` of `predictions`, weighted by `batch.weights`."""
        # The loss selects rows, and each selection would synchronize with a GPU.
        logits = predictions.logits.cpu()
        return self.task.compute_loss(self.hparams.compute_cost, logits, batch.targets.cpu(), batch.weights.cpu())

    @override
    def compute_valid_metrics(self) -> dict[str, float]:
        """Return the metrics of the epoch's validation stage. They are logged, and they select the best epoch."""
        logits = np.concatenate(self.valid_logits)
        prediction_columns = self.task.build_prediction_columns(logits, self.task.create_output_transform())
        predictions = self.segments.iloc[self.valid_rows].assign(**prediction_columns)
        return self.task.compute_metrics(predictions)

    @override
    def init_optimizers(self) -> None:
        """Create the recipe's `optimizer`. The encoders train at `lr_encoder`, and the other modules at `lr`."""
        parameter_groups = build_parameter_groups(
            self.unwrapped_modules, self.hparams.lr_encoder, self.remove_vector_weight_decay
        )
        self.optimizer = call_with_supported_arguments(partial(self.opt_class, parameter_groups), fused=True)

    def get_classes(self, column: str) -> list[str]:
        """Return the sorted distinct values that the manifest column `column` has in the fold's training rows."""
        return self.columns.get_classes(column)

    def encode_classes(self, batch: EmotionBatch, column: str) -> Tensor:
        """Encode a manifest column as the targets of a classification loss.

        Arguments
        ---------
        batch : EmotionBatch
            The clips.
        column : str
            The name of the column, such as "speaker".

        Returns
        -------
        torch.Tensor
            (batch_size,): indices into `get_classes(column)`. A value that is empty, or absent from the training rows,
            gets the index -100, which torch's losses ignore.
        """
        indices = torch.from_numpy(self.columns.get_class_indices(column)[batch.rows])
        return indices.masked_fill(indices < 0, IGNORED_CLASS_INDEX).to(self.device)
