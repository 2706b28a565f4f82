# Table 10: model-level fusion, the paper's model.
extends: recipes/CEMO/corpus.yaml
modalities: [speech, text]

speech_encoder: LeBenchmark/wav2vec2-FR-3K-large
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

text_encoder: flaubert/flaubert_large_cased
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

fusion: !name:speechbrain_ser.models.Concatenation
head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
