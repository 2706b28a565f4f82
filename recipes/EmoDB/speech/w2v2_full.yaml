# The paper's head on wav2vec2, fully fine-tuned.
extends: recipes/EmoDB/corpus.yaml
modalities: [speech]
speech_encoder: facebook/wav2vec2-base
speech_mode: full
class_balanced: true
speech_dropout: 0.0  # with so few optimizer steps, dropout in the encoder causes underfitting
lr: 3.0e-5  # at 1e-4, the training loss of wav2vec2-base-960h is unstable
max_grad_norm: 1.0
