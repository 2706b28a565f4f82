# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/EmoDB/corpus.yaml]
modalities: [speech]
