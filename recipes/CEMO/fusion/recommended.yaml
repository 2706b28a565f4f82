# The recommended model, on speech and text.
extends: [hparams/recommended.yaml, recipes/CEMO/corpus.yaml]
