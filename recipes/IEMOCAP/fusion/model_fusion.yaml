# Table 11: model-level fusion of wav2vec2 base and RoBERTa base.
extends: recipes/IEMOCAP/corpus.yaml
modalities: [speech, text]

speech_encoder: facebook/wav2vec2-base
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

text_encoder: FacebookAI/roberta-base
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

fusion: !name:speechbrain_ser.models.Concatenation
head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 2.0e-5
