# Table 6: wav2vec2-xlsr-53 large, fully fine-tuned.
extends: w2v2_full.yaml
speech_encoder: facebook/wav2vec2-large-xlsr-53
