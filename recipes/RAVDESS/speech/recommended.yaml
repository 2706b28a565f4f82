# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/RAVDESS/corpus.yaml]
modalities: [speech]
