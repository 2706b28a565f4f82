# Table 7: FlauBERT large, frozen, on manual transcripts.
extends: recipes/CEMO/corpus.yaml
modalities: [text]
text_encoder: flaubert/flaubert_large_cased
text_mode: frozen
