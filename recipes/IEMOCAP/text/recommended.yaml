# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/IEMOCAP/corpus.yaml]
modalities: [text]
