# The recommended way to fine-tune: the head is fitted in closed form first, and the encoder is pruned to the layers
# that the head needs. Both then train at a low learning rate. See docs/results/accuracy.md.
extends: hparams/recommended.yaml
speech_mode: conv_frozen
speech_augment: []
speech_dropout: 0.0
text_mode: embeddings_frozen
lr: 1.0e-5
number_of_epochs: 3
max_grad_norm: 1.0
