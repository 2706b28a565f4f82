# Table 8: FlauBERT large, fully fine-tuned.
extends: recipes/CEMO/corpus.yaml
modalities: [text]

text_encoder: flaubert/flaubert_large_cased
text_mode: full
text_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
