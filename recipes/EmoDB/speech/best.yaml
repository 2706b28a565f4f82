# The most accurate recipe measured on this corpus. See docs/results/accuracy.md and docs/results/speed.md.
extends: [hparams/best.yaml, recipes/EmoDB/corpus.yaml]
modalities: [speech]
