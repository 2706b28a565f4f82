# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/custom/corpus.yaml]
modalities: [speech]
