# Symmetric cross-attention between frozen encoders, after arXiv:2306.07115.
extends: hparams/recommended.yaml
speech_pooling: !name:speechbrain_ser.models.Frames
speech_depth_tolerance: null
text_pooling: !name:speechbrain_ser.models.Frames
fusion: !name:speechbrain_ser.models.CrossAttention
    width: 256
    heads: 4
head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>
lr: 3.0e-4
