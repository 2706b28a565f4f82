# The recommended model, augmented with codecs, noise, reverberation and short crops.
extends: [hparams/calls.yaml, recipes/EmoDB/corpus.yaml]
modalities: [speech]
