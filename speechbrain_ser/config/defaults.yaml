# The defaults of the keys that hold objects. The keys with plain values have theirs in settings.py.
# The comment directly above a key is its description in the reference.

# Function or class that builds the speech branch's encoder, once for each item of `speech_encoder`.
speech_model: !name:speechbrain_ser.models.load_speech_encoder
    mode: !ref <speech_mode>
    top_layers: !ref <top_layers>
    dropout: !ref <speech_dropout>
    layerdrop: !ref <speech_layerdrop>
    gradient_checkpointing: !ref <gradient_checkpointing>

# Function or class that builds the text branch's encoder from `text_encoder`.
text_model: !name:speechbrain_ser.models.load_text_encoder
    mode: !ref <text_mode>
    top_layers: !ref <top_layers>
    gradient_checkpointing: !ref <gradient_checkpointing>

# Pooling of the speech encoder's hidden states: `LastLayerMean`, `AllLayerStatistics`, `LoudUnits`, `WeightedLayers`,
# `Frames`, or a SpeechBrain module such as `StatisticsPooling`.
speech_pooling: !name:speechbrain_ser.models.LastLayerMean

# Pooling of the text encoder's hidden states. It takes the classes of `speech_pooling`, except `LoudUnits`.
text_pooling: !name:speechbrain_ser.models.LastLayerMean

# Module that combines the branches: `Concatenation`, or `CrossAttention`, which requires `Frames` as the pooling.
fusion: !name:speechbrain_ser.models.Concatenation

# Output layers: `PaperHead`, a two-layer MLP, or `RidgeHead`, a linear layer that is fitted in closed form.
head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>

# The SpeechBrain `Brain` that trains each fold: `EmotionBrain`, or a subclass of it.
brain: !name:speechbrain_ser.training.EmotionBrain

# Auxiliary modules by name, for a subclass of `EmotionBrain`. They are trained with the model, and are not saved in it.
modules: {}

# SpeechBrain epoch counter. `EpochCounterWithStopper` stops early: on `valid_metric` with `direction: max`, and on the
# validation loss with `direction: min`.
epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>

# Loss function, called with log-probabilities and class indices. For `targets`, the default is the mean squared error.
compute_cost: !name:speechbrain.nnet.losses.nll_loss

# Optimizer class, which is called with the parameter groups. Each group has `params` and `param_names`.
optimizer: !name:torch.optim.Adam
    lr: !ref <lr>

# Learning-rate scheduler; null keeps the rate constant. With `!name:`, each fold supplies its own step counts.
lr_annealing: !name:speechbrain.nnet.schedulers.LinearWarmupScheduler
    initial_value: !ref <lr>

# Waveform augmentation for training: a module or a list of modules, from SpeechBrain or `speechbrain_ser.augment`.
wav_augment: null

# SpeechBrain logger of the statistics of each epoch. With `!name:`, each fold writes its own file.
train_logger: !name:speechbrain.utils.train_logger.FileTrainLogger

# Grid search: a list of values for each key, such as `{lr: [1.0e-4, 3.0e-4]}`. Each combination is a run, and each
# fold selects one on its validation speakers.
sweep: {}
