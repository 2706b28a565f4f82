# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/RESD/corpus.yaml]
modalities: [speech]
