# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/MELD/corpus.yaml]
modalities: [speech]
