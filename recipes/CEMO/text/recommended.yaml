# The recommended model, on text alone.
extends: [hparams/recommended.yaml, recipes/CEMO/corpus.yaml]
modalities: [text]
