# Table 8: FlauBERT large, with its embeddings frozen.
extends: flaubert_large_frozen.yaml
text_mode: embeddings_frozen
