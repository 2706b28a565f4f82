columns: {}
sheet:
encoding: utf-8
role_channels: {}
label_map: {}
labels:
group_by:
skip_bad_rows: false
cache_folder:
corpus: custom
data_folder:
download: false
table: c/table.csv
label:
label_match: consolidated
sources: []
source_folds: leave_one_out
manifests:
number_of_folds: 3
split_seed: 0
allow_shared_speakers: false
modalities: [speech, text]
language: fr
transcripts: manual
asr_model: openai/whisper-small
text_context_turns: 0
soft_labels: false
targets: []
speech_encoder: whisper
speech_mode: lora
speech_dropout:
speech_layerdrop: 0.0
text_encoder: roberta
text_mode: lora
top_layers: 4
lora_rank: 8
dropout: 0.1
late_fusion: false
speech_run:
text_run:
warm_start: false
ensemble_runs: []
fit_fusion_weight: false
class_balanced: false
valid_metric: ua
calibrate: false
class_shares:
seed: 0
lr: 0.01
number_of_epochs: 2
batch_size: 8
grad_accumulation_factor: 1
schedule: linear
warmup: 0.1
max_grad_norm: 5.0
ridge_penalties: [0.1, 0.3, 1.0, 3.0, 10.0]
speech_depth_tolerance:
ridge_text_weights: [0.0, 0.3, 1.0, 3.0]
refit: true
speech_augment: []
speech_test_channel:
learning_curve: []
final_model: auto
precision: fp32
launcher: none
slurm_partition:
slurm_account:
slurm_qos:
slurm_constraint:
slurm_gres:
slurm_time: 1200
slurm_cpus: 4
slurm_mem:
slurm_setup: []
folds: 1
seeds:
results_folder: results
output_folder: run
device: auto
gradient_checkpointing: false
speech_model: !name:speechbrain_ser.models.load_speech_encoder
  mode: !ref '<speech_mode>'
  top_layers: !ref '<top_layers>'
  lora_rank: !ref '<lora_rank>'
  dropout: !ref '<speech_dropout>'
  layerdrop: !ref '<speech_layerdrop>'
  gradient_checkpointing: !ref '<gradient_checkpointing>'
text_model: !name:speechbrain_ser.models.load_text_encoder
  mode: !ref '<text_mode>'
  top_layers: !ref '<top_layers>'
  lora_rank: !ref '<lora_rank>'
  gradient_checkpointing: !ref '<gradient_checkpointing>'
speech_pooling: !name:speechbrain_ser.models.LastLayerMean ''
text_pooling: !name:speechbrain_ser.models.LastLayerMean ''
fusion: !name:speechbrain_ser.models.Concatenation ''
head: !name:speechbrain_ser.models.PaperHead
  dropout: !ref '<dropout>'
compute_cost: !name:speechbrain.nnet.losses.nll_loss ''
optimizer: !name:torch.optim.Adam
  lr: !ref '<lr>'
lr_annealing: !name:speechbrain.nnet.schedulers.LinearWarmupScheduler
  initial_value: !ref '<lr>'
wav_augment:
train_logger: !name:speechbrain.utils.train_logger.FileTrainLogger ''
sweep: {}
