# Table 6: wav2vec2-xlsr-53 large, with the encoder frozen.
extends: w2v2_frozen.yaml
speech_encoder: facebook/wav2vec2-large-xlsr-53
