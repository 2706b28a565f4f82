"""The paper's experiments: the recipe of each table row, and its published results."""

from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.config.loading import RECIPE_ROOT
from speechbrain_ser.errors import InputError, format_suggestion


@dataclass(frozen=True)
class PaperExperiment:
    """An experiment that `reproduce` runs.

    Attributes
    ----------
    name : str
        The recipe is `recipes/<CORPUS>/<name>.yaml`.
    output_keys : tuple[str, ...]
        The tables and figures that show its results.
    published_ua : float | None
        The paper's UA in percent, if it reports one.
    published_recall : tuple[float, ...]
        The paper's recall in percent for anger, fear, neutral and positive, if it reports them.
    """

    name: str
    output_keys: tuple[str, ...]
    published_ua: float | None = None
    published_recall: tuple[float, ...] = ()


TABLE_TITLES = {
    "table_6": "Table 6: speech encoders and fine-tuning modes",
    "table_7": "Table 7: frozen text encoders on manual transcripts",
    "table_8": "Table 8: fine-tuning the text encoder",
    "table_9": "Table 9: manual and automatic transcripts",
    "table_10": "Table 10: fusion strategies",
    "table_11": "Table 11: CEMO, IEMOCAP and related work",
    "study": "The paper's study",
}
_FUSION_TABLES = ("table_10", "table_11")
STUDIES = {
    "CEMO": [
        PaperExperiment("speech/baseline", ("table_6", "figure_4"), 55.8, (31.1, 53.6, 61.7, 76.9)),
        PaperExperiment("speech/xlsr_frozen", ("table_6",), 33.6),
        PaperExperiment("speech/xlsr_conv_frozen", ("table_6",)),
        PaperExperiment("speech/xlsr_full", ("table_6", "figure_4"), 68.8, (67.8, 69.2, 54.0, 84.2)),
        PaperExperiment("speech/w2v2_frozen", ("table_6",), 27.7),
        PaperExperiment(
            "speech/w2v2_conv_frozen", ("table_6", "figure_4", "venn", *_FUSION_TABLES), 73.1, (64.5, 66.8, 72.0, 89.1)
        ),
        PaperExperiment("speech/w2v2_full", ("table_6",)),
        PaperExperiment("text/camembert_base_frozen", ("table_7",)),
        PaperExperiment("text/camembert_large_frozen", ("table_7",), 60.2, (53.6, 60.8, 58.7, 67.6)),
        PaperExperiment("text/flaubert_base_frozen", ("table_7",)),
        PaperExperiment(
            "text/flaubert_large_frozen",
            ("table_7", "table_8", "table_9", "venn", *_FUSION_TABLES),
            67.1,
            (56.4, 60.2, 70.8, 81.0),
        ),
        PaperExperiment("text/flaubert_large_embeddings_frozen", ("table_8",)),
        PaperExperiment("text/flaubert_large_full", ("table_8",)),
        PaperExperiment("text/flaubert_large_automatic", ("table_9",), 67.9),
        PaperExperiment("fusion/model_fusion", _FUSION_TABLES, 76.8),
        PaperExperiment("fusion/late_fusion", _FUSION_TABLES, 77.1),
    ],
    "IEMOCAP": [
        PaperExperiment("speech/w2v2_conv_frozen", ("table_11", "figure_4", "venn"), 65.4),
        PaperExperiment("text/roberta_frozen", ("table_11", "venn"), 56.2),
        PaperExperiment("fusion/model_fusion", ("table_11",), 70.8),
        PaperExperiment("fusion/late_fusion", ("table_11",), 70.6),
    ],
    "EmoDB": [
        PaperExperiment(f"speech/{name}", ("study", "figure_4"))
        for name in ("baseline", "w2v2_frozen", "w2v2_conv_frozen", "w2v2_full")
    ],
    "RESD": [
        PaperExperiment("speech/recommended", ("study", "figure_4", "venn")),
        PaperExperiment("text/recommended", ("study", "venn")),
        PaperExperiment("text/automatic", ("study",)),
        PaperExperiment("fusion/model_fusion", ("study",)),
        PaperExperiment("fusion/late_fusion", ("study",)),
    ],
}
# The lower half of Table 11: the model (with the paper's citation index), modality and IEMOCAP UA of related work.
CITED_RESULTS = [
    ("LSTM with attention [31]", "speech", 58.8),
    ("CNN-LSTM [35]", "speech", 59.4),
    ("TDNN-LSTM with attention [34]", "speech", 60.7),
    ("wav2vec [4]", "speech", 64.3),
    ("BiLSTM with GloVe embeddings [43]", "text", 57.8),
    ("LSTM model-level fusion [43]", "speech + text", 67.7),
    ("LSTM attention fusion [43]", "speech + text", 70.9),
]


def _list_recommended_experiments(recipe_directory: Path) -> list[PaperExperiment]:
    experiments = []
    for modality in ("speech", "text", "fusion"):
        if (recipe_directory / modality / "recommended.yaml").exists():
            output_keys = ("study", "figure_4") if modality == "fusion" else ("study", "figure_4", "venn")
            experiments.append(PaperExperiment(f"{modality}/recommended", output_keys))
    return experiments


def find_study(corpus_name: str) -> tuple[str, list[PaperExperiment]]:
    """Return the canonical spelling of `corpus_name` and its experiments: its recommended recipes by default."""
    corpus_files = (RECIPE_ROOT / "recipes").glob("*/corpus.yaml")
    recipe_directories = {path.parent.name.lower(): path.parent for path in corpus_files}
    directory = recipe_directories.get(corpus_name.lower())
    if directory is None:
        raise InputError(f"There is no corpus '{corpus_name}'.{format_suggestion(corpus_name, recipe_directories)}")
    return directory.name, STUDIES.get(directory.name) or _list_recommended_experiments(directory)
