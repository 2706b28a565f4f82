# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/custom/corpus.yaml]
modalities: [text]
