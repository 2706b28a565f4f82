# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/EmoDB/corpus.yaml]
modalities: [text]
