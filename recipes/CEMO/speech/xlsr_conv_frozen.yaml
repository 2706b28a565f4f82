# Table 6: wav2vec2-xlsr-53 large, with the convolutions frozen.
extends: recipes/CEMO/corpus.yaml
modalities: [speech]

speech_encoder: facebook/wav2vec2-large-xlsr-53
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
