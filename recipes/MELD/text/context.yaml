# RoBERTa base, frozen, with the previous turn of the dialogue as context.
extends: recommended.yaml
text_encoder: FacebookAI/roberta-base
text_context_turns: 1
# Class priors: the normalised square roots of the training frequencies. The raw frequencies predict neutral too
# often for weighted F1.
class_shares: {anger: 0.14, disgust: 0.069, fear: 0.069, joy: 0.176, neutral: 0.289, sadness: 0.11, surprise: 0.147}
