"""Train a recipe.

Usage: python train.py hparams/w2v2_flaubert_model_fusion.yaml [--key value ...]

This script runs `python -m speechbrain_ser train`. To change the training, read these next:

- speechbrain_ser/training/brain.py: `EmotionBrain`, the SpeechBrain `Brain` with the forward pass and the loss.
- docs/guides/write-a-brain.md: how a recipe names your subclass of it, with examples.
- docs/development/architecture.md: the packages, and the data flow from a recipe to a trained model.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
