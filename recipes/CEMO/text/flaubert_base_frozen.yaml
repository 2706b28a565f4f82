# Table 7: FlauBERT base, frozen, on manual transcripts.
extends: recipes/CEMO/corpus.yaml
modalities: [text]
text_encoder: flaubert/flaubert_base_cased
text_mode: frozen
