# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/CaFE/corpus.yaml]
modalities: [speech]
