# The most accurate recipe on this corpus. docs/results.md gives its cost.
extends: [hparams/best.yaml, recipes/RAVDESS/corpus.yaml]
modalities: [speech]
