# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/MELD/corpus.yaml]
modalities: [text]
