# The fast model, on speech alone.
extends: [hparams/fast.yaml, recipes/EmoDB/corpus.yaml]
modalities: [speech]
