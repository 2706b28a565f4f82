# Small pretrained encoders, fused, on the bundled synthetic sample. See docs/quick-start.md.
extends: hparams/recommended.yaml
speech_encoder: openai/whisper-tiny
asr_model: openai/whisper-base
speech_augment: []  # the sample is telephone audio already
