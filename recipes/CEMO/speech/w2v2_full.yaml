# Table 6: wav2vec2-FR-3K large, fully fine-tuned.
extends: recipes/CEMO/corpus.yaml
modalities: [speech]

speech_encoder: LeBenchmark/wav2vec2-FR-3K-large
speech_mode: full
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 1.0e-4
