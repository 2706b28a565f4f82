# Model-level fusion as in the paper, a plain concatenation, on frozen encoders.
extends: recommended.yaml
ridge_text_weights: [1.0]
