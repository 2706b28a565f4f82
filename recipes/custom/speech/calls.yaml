# The recommended model, augmented with codecs, noise, reverberation and short crops.
extends: [hparams/calls.yaml, recipes/custom/corpus.yaml]
modalities: [speech]
