# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/IEMOCAP/corpus.yaml]
modalities: [speech]
