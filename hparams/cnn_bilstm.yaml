# The paper's baseline: a temporal CNN and a BiLSTM, with no pre-training.
# The paper gives neither the layer sizes nor the schedule, so these are our choices.
modalities: [speech]
speech_encoder: null
speech_model: !name:speechbrain_ser.models.CnnBiLstm
    bands: 40
    channels: [32, 64, 64]
    hidden: 128
    dropout: 0.2
lr: 1.0e-3
number_of_epochs: 20
class_balanced: true
