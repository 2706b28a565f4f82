# Late fusion as in the paper, the mean of two models' probabilities, on frozen encoders.
extends: recommended.yaml
late_fusion: true
