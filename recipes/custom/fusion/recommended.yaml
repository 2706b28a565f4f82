# The recommended model, on speech and words.
extends: [hparams/recommended.yaml, recipes/custom/corpus.yaml]
