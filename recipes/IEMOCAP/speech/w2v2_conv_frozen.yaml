# Table 11: wav2vec2 base, with the convolutions frozen.
extends: recipes/IEMOCAP/corpus.yaml
modalities: [speech]

speech_encoder: facebook/wav2vec2-base
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 2.0e-5
