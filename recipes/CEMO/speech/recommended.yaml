# The recommended model, on speech alone.
extends: [hparams/recommended.yaml, recipes/CEMO/corpus.yaml]
modalities: [speech]
