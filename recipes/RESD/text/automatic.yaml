# The recommended text model, on ASR transcripts from Whisper.
extends: recommended.yaml
transcripts: automatic
asr_model: openai/whisper-base
