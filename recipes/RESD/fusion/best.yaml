# The recommended model without layer pruning: the best candidate on the validation dialogues.
# See docs/results/accuracy.md.
extends: recommended.yaml
speech_depth_tolerance: null
