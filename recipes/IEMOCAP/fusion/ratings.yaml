# The recommended model, for the dimensional ratings of every turn.
extends: recipes/IEMOCAP/fusion/recommended.yaml
labels: null
targets: [arousal, valence, dominance]
