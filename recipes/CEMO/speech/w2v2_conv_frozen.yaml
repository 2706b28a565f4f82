# Table 6: wav2vec2-FR-3K large, with the convolutions frozen.
extends: recipes/CEMO/corpus.yaml
modalities: [speech]

speech_encoder: LeBenchmark/wav2vec2-FR-3K-large
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
