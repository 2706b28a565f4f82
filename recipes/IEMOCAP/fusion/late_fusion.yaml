# Table 11: late fusion, the mean of the speech and text models' probabilities.
extends: recipes/IEMOCAP/corpus.yaml
modalities: [speech, text]
late_fusion: true

speech_encoder: facebook/wav2vec2-base
speech_mode: conv_frozen
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

text_encoder: FacebookAI/roberta-base
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 2.0e-5
