# The paper's second mode: wav2vec2 fine-tuned above its convolutions.
extends: recipes/EmoDB/corpus.yaml
modalities: [speech]
speech_mode: conv_frozen
