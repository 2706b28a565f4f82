# Table 7: CamemBERT large, frozen, on manual transcripts.
extends: recipes/CEMO/corpus.yaml
modalities: [text]

text_encoder: almanach/camembert-large
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
