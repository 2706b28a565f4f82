# wav2vec2 + FlauBERT with model-level fusion, on French emergency calls.
# Deschamps-Berger, Lamel and Devillers, ICMI 2022 Companion, doi:10.1145/3536220.3558038
#
#   python train.py hparams/w2v2_flaubert_model_fusion.yaml --data_folder /data/CEMO
#
# This file lists every key, at its default. Editing it starts a new run, and changes no
# other recipe. Any key can be set on the command line: --lr 2e-5 --folds "[1, 2]".
# "Ours" marks a value that the paper does not give.
# docs/reference/configuration.md describes each key, and docs/guides/configure-models.md how the keys combine.

# ---------------------------------------------------------------- Data
corpus: CEMO              # CEMO IEMOCAP EmoDB RAVDESS CREMA-D RESD MELD CaFE Oreau custom, or your own module
data_folder: null         # without it, CEMO runs on the bundled synthetic sample
manifests: null           # a directory of your own or edited manifests, instead of preparing a corpus
download: false           # download EmoDB or RAVDESS into data_folder
language: fr              # the language of the speech; null lets Whisper detect it
transcripts: manual       # manual | automatic (transcribed with asr_model if the corpus has none)
asr_model: openai/whisper-small
label_map: {}             # merge or drop labels: {excited: happy, other: null}
labels: null              # keep only these labels, after label_map
soft_labels: false        # train on annotators' votes: label_<annotator> columns, or CEMO's major and minor labels
targets: []               # regress these numeric columns instead of classifying: [arousal, valence]
skip_bad_rows: false      # true skips rows with unusable audio, and lists them in skipped.csv

# Segment tables (CEMO and custom): see docs/guides/train-on-your-data.md
table: null               # CEMO looks for segments.csv in data_folder
columns: {}               # maps column names to your headers: {wav: Fichier, label: Émotion}
sheet: null               # the sheet to read, if the workbook has several
encoding: utf-8
group_by: null            # the column whose groups stay in one fold, if it is not the speaker
role_channels: {}         # {caller: 0, agent: 1}, for a table without a channel column
label: null               # the label of every row with speech, for a table without labels
label_match: consolidated # CEMO: consolidated | both_majors (see recipes/CEMO/README.md)

# Several corpora instead of one: each takes the keys above, and name, weight and train_only
sources: []
source_folds: leave_one_out   # leave_one_out | by_speaker

# Folds
number_of_folds: 5
split_seed: 0             # the subset and the folds depend only on this seed and the data
few_labels: false         # true adapts only the output layer of pretrained_model, with no validation split
allow_shared_speakers: false
folds: null               # the folds to run: 1 or [1, 2]; null runs all

# ---------------------------------------------------------------- Model
modalities: [speech, text]
late_fusion: false        # true averages a speech run and a text run instead of training one model

pretrained_model: null    # a trained model to start from: starter, a model directory or a hub id
pretrained_labels: {}     # the label that continues each of its classes: {fear: stress, sadness: null}

# FR-3K large's weights were replaced after the paper. Append @84bcdf4 for the revision of
# November 2021, which the paper could have used (see docs/guides/reproduce-the-paper.md).
speech_encoder: LeBenchmark/wav2vec2-FR-3K-large   # hub id, id@commit or directory, or a list
speech_mode: conv_frozen  # frozen | conv_frozen | full (the paper's three) | top_layers
speech_dropout: null      # dropout inside the encoder; null keeps the checkpoint's rates
speech_layerdrop: 0.0     # ours

text_encoder: flaubert/flaubert_large_cased
text_mode: frozen         # frozen | embeddings_frozen | full (the paper's three) | top_layers
text_context_turns: 0     # the number of preceding turns of the call that the text encoder gets as context

top_layers: 4             # the number of layers that the top_layers mode trains
dropout: 0.1              # dropout in the head

speech_model: !name:speechbrain_ser.models.load_speech_encoder
    mode: !ref <speech_mode>
    top_layers: !ref <top_layers>
    dropout: !ref <speech_dropout>
    layerdrop: !ref <speech_layerdrop>
    gradient_checkpointing: !ref <gradient_checkpointing>

text_model: !name:speechbrain_ser.models.load_text_encoder
    mode: !ref <text_mode>
    top_layers: !ref <top_layers>
    gradient_checkpointing: !ref <gradient_checkpointing>

# LastLayerMean | AllLayerStatistics | WeightedLayers | Frames | LoudUnits (a frozen Whisper only),
# or a SpeechBrain module: !new:speechbrain.nnet.pooling.StatisticsPooling
speech_pooling: !name:speechbrain_ser.models.LastLayerMean
text_pooling: !name:speechbrain_ser.models.LastLayerMean

# Concatenation | CrossAttention (needs Frames as the pooling)
fusion: !name:speechbrain_ser.models.Concatenation

# PaperHead | RidgeHead (closed form; with frozen encoders there are no epochs)
head: !name:speechbrain_ser.models.PaperHead
    dropout: !ref <dropout>

# Combining finished runs that have the same folds
speech_run: null          # for late_fusion and warm_start; found or trained when null
text_run: null
warm_start: false         # initialise each fold's branches from that fold of speech_run and text_run
ensemble_runs: []         # average these runs instead of training
fit_fusion_weight: false  # late fusion and ensembles: fit the weights on validation speakers

# ---------------------------------------------------------------- Training
seed: 0
lr: 1.0e-4
lr_encoder: null          # the encoders' learning rate; null selects lr
number_of_epochs: 10      # ours; the epoch with the best validation score is kept
batch_size: 8             # ours
grad_accumulation_factor: 1
schedule: linear          # linear | constant (disables lr_annealing)
warmup: 0.1               # the fraction of the optimizer steps used for warm-up
max_grad_norm: 5.0
class_balanced: false     # weight the classes equally in the loss
valid_metric: ua          # ua | wa | macro_f1 | weighted_f1

# To change the training step, subclass EmotionBrain (speechbrain_ser/training/brain.py), and name the subclass here.
brain: !name:speechbrain_ser.training.EmotionBrain
modules: {}               # auxiliary modules for that subclass, which are trained with the model

# EpochCounterWithStopper stops early.
epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>

compute_cost: !name:speechbrain.nnet.losses.nll_loss

optimizer: !name:torch.optim.Adam
    lr: !ref <lr>

# Ours: warm-up, then decay to zero. With !name:, each fold supplies its own step counts.
lr_annealing: !name:speechbrain.nnet.schedulers.LinearWarmupScheduler
    initial_value: !ref <lr>

# Waveform augmentation: a module or a list of modules, such as !new:speechbrain.augment.time_domain.DropChunk
wav_augment: null

# With !name:, each fold gets its own log file. TensorboardLogger needs the tensorboard extra.
train_logger: !name:speechbrain.utils.train_logger.FileTrainLogger

# RidgeHead selects from these values in each fold, on held-out training and validation speakers
ridge_penalties: [0.1, 0.3, 1.0, 3.0, 10.0]   # multiplied by the number of features
ridge_text_weights: [0.0, 0.3, 1.0, 3.0]      # weights of the text features relative to the speech features
speech_depth_tolerance: null                  # the increase in held-out log loss allowed for layer pruning
refit: true               # after that selection, refit on the training and validation speakers

speech_augment: []        # named augmentations, each cached as a copy: telephone, noise, speed+telephone, ...
speech_test_channel: null # a named augmentation to apply to validation and test clips, such as telephone
calibrate: false          # fit a temperature on held-out speakers
class_shares: null        # the class priors expected at inference: {neutral: 0.85}
learning_curve: []        # also fit on these fractions of the labels; true is [0.125, 0.25, 0.5]
final_model: auto         # what model/ holds: best_fold | refit | auto (refit if the encoders are frozen)

# ---------------------------------------------------------------- Execution
seeds: null               # one run for each seed: 3 (counted from seed) or [0, 7, 42]
sweep: {}                 # one run for each combination, selected inside each fold: {lr: [1.0e-4, 3.0e-4]}
report_by: []             # also report the results by these manifest columns: [sex]
results_folder: results
output_folder: null       # null: <results_folder>/<corpus>/<recipe>-<digest of the settings>
cache_folder: null        # null: $SPEECHBRAIN_SER_CACHE, or ~/.cache/speechbrain_ser
device: auto              # CUDA when present
precision: auto           # the fastest that suits the model and the hardware; or fp32 | bf16 | fp16 | int8
gradient_checkpointing: false

launcher: none            # none | slurm | local (one job at a time on each local GPU)
slurm_partition: null
slurm_account: null
slurm_qos: null
slurm_constraint: null
slurm_gres: null          # such as gpu:1
slurm_time: 1200          # minutes; a job that times out is requeued and resumes
slurm_cpus: 4
slurm_mem: null           # such as 32G
slurm_setup: []           # shell commands to run before each job: ["module load cuda"]
