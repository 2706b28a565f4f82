# Adapts a trained model to a table of a few labels. See docs/guides/annotate.md.
extends: recipes/custom/corpus.yaml
modalities: [speech]

pretrained_model: starter  # or a model directory, or a hub id
speech_encoder: null  # it is that of pretrained_model
speech_mode: frozen
few_labels: true  # any number of speakers and classes; only the output layer is fitted
