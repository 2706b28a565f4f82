# The CNN-BiLSTM baseline, with no pre-training.
extends: [hparams/cnn_bilstm.yaml, recipes/CEMO/corpus.yaml]
