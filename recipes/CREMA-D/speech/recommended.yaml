# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/CREMA-D/corpus.yaml]
modalities: [speech]
