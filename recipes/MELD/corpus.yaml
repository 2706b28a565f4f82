# Settings shared by every recipe for MELD. See README.md in this directory.
corpus: MELD
language: en
allow_shared_speakers: true  # the main characters are in the train, validation and test splits
class_balanced: false  # MELD is scored by weighted F1
valid_metric: weighted_f1
