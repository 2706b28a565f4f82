# The best of twelve frozen-encoder recipes on the validation split. See docs/results/accuracy.md.
extends: context.yaml
