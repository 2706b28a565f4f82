# The recommended model, on speech and text.
extends: [hparams/recommended.yaml, recipes/RAVDESS/corpus.yaml]
