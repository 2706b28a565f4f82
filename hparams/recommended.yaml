# The recommended model: frozen encoders, mean and standard deviation pooling of each layer, and a ridge classifier
# whose hyperparameters are selected inside each fold. See docs/results/accuracy.md.
speech_encoder: openai/whisper-small
speech_mode: frozen
speech_pooling: !name:speechbrain_ser.models.AllLayerStatistics
speech_augment: [telephone]
speech_depth_tolerance: 0.02  # prunes the top layers while held-out log loss rises by at most this (about 0.5 UA)

text_encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
text_mode: frozen
text_pooling: !name:speechbrain_ser.models.AllLayerStatistics

head: !name:speechbrain_ser.models.RidgeHead
class_balanced: true
calibrate: true
