# The most accurate speech model measured: the concatenated features of two frozen encoders.
# See docs/results/accuracy.md for its scores, and docs/results/speed.md for its training time.
extends: hparams/recommended.yaml
speech_encoder: [openai/whisper-small, facebook/w2v-bert-2.0]
speech_pooling: !name:speechbrain_ser.models.AllLayerStatistics
    last: 12
speech_augment: []
speech_depth_tolerance: null
precision: int8
