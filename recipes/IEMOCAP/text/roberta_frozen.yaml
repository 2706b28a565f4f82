# Table 11: RoBERTa base, frozen.
extends: recipes/IEMOCAP/corpus.yaml
modalities: [text]

text_encoder: FacebookAI/roberta-base
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 2.0e-5
