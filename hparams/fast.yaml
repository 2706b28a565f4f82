# The recommended model on a smaller encoder: faster, and less accurate. docs/results/speed.md plots both.
extends: hparams/recommended.yaml
speech_encoder: openai/whisper-base
