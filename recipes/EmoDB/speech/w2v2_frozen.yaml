# The paper's head on wav2vec2, with the encoder frozen.
extends: recipes/EmoDB/corpus.yaml
modalities: [speech]
speech_encoder: facebook/wav2vec2-base
speech_mode: frozen
number_of_epochs: 60  # with a frozen encoder, the head converges slowly on so few clips
class_balanced: true
