# Table 9: FlauBERT large, frozen, on automatic transcripts.
extends: recipes/CEMO/corpus.yaml
modalities: [text]
transcripts: automatic

text_encoder: flaubert/flaubert_large_cased
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
