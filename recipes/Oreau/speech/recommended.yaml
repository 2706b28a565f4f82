# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/Oreau/corpus.yaml]
modalities: [speech]
