# The recommended model, fine-tuned.
extends: [hparams/fine_tuning.yaml, recipes/EmoDB/corpus.yaml]
modalities: [speech]
