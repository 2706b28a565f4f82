# Table 7: CamemBERT base, frozen, on manual transcripts.
extends: recipes/CEMO/corpus.yaml
modalities: [text]
text_encoder: almanach/camembert-base-ccnet
text_mode: frozen
