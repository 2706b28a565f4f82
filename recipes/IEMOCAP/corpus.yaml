# Settings shared by every recipe for IEMOCAP. See README.md in this directory.
corpus: IEMOCAP
language: en
labels: [anger, happy, neutral, sadness]
