# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/RAVDESS/corpus.yaml]
modalities: [text]
