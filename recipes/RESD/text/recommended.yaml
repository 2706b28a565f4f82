# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/RESD/corpus.yaml]
modalities: [text]
