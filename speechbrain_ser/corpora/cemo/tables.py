"""CEMO's descriptive tables, for comparison with the paper."""

import pandas as pd

from speechbrain_ser.corpora.cemo.labels import MAJOR_COLUMNS
from speechbrain_ser.corpora.cemo.subset import CLASSES, SubsetStages
from speechbrain_ser.data.corpus import CorpusTable
from speechbrain_ser.metrics.agreement import compute_cohen_kappa

PUBLISHED_KAPPAS = {"caller": 0.54, "agent": 0.35}
# The paper's count for each of `CLASSES`, at each of `SubsetStages`.
PUBLISHED_STAGE_COUNTS = {
    "Callers' segments with matching labels": ("417", "7,397", "7,329", "1,187"),
    "Lasting 0.4 to 7.5 s": ("386", "about 6,000", "about 6,000", "1,056"),
    "Added from agents": ("670", "0", "0", "0"),
    "Balanced subset": ("1,056", "1,056", "1,056", "1,056"),
}
LISTED_CLASS_COUNT = 9  # per role, in the paper's Table 1


def build_class_frequency_table(segments: pd.DataFrame) -> CorpusTable:
    """Count the `segments` and speakers of each role's most frequent classes, as in the paper's Table 1."""
    rows = []
    for role in ("caller", "agent"):
        role_segments = segments[segments["role"] == role]
        labels = role_segments["label"]
        class_sizes = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        frequent_labels = class_sizes.index[:LISTED_CLASS_COUNT]

        subsets = {"Total": role_segments}
        for label in frequent_labels:
            subsets[label or "unlabelled"] = role_segments[labels == label]
        subsets["other"] = role_segments[~labels.isin(frequent_labels)]
        rows += [[role, name, len(subset), subset["speaker"].nunique()] for name, subset in subsets.items()]
    frame = pd.DataFrame(rows, columns=["Role", "Class", "Segments", "Speakers"])
    return CorpusTable("Table 1: most frequent classes and mixtures", frame)


def build_agreement_table(segments: pd.DataFrame, include_published: bool) -> CorpusTable:
    """Tabulate Cohen's kappa of `segments` by role, with the paper's values if `include_published` is true."""
    has_both_labels = (segments[MAJOR_COLUMNS] != "").all(axis=1)
    rows = []
    for role, published_kappa in PUBLISHED_KAPPAS.items():
        annotations = segments.loc[(segments["role"] == role) & has_both_labels, MAJOR_COLUMNS]
        row = {"Role": role, "Segments": len(annotations), "Kappa": f"{compute_cohen_kappa(annotations):.2f}"}
        if include_published:
            row["Paper"] = published_kappa
        rows.append(row)
    return CorpusTable("Cohen's kappa on major macro-classes", pd.DataFrame(rows))


def build_subset_table(stages: SubsetStages, include_published: bool) -> CorpusTable:
    """Tabulate the class sizes at each of `stages`, with the paper's values if `include_published` is true."""
    rows = []
    for (stage_name, published_counts), segments in zip(PUBLISHED_STAGE_COUNTS.items(), stages, strict=True):
        row = [stage_name]
        for label, published_count in zip(CLASSES, published_counts, strict=True):
            count = (segments["label"] == label).sum()
            row.append(f"{count:,} (paper: {published_count})" if include_published else f"{count:,}")
        rows.append(row)
    return CorpusTable("Selection of the balanced subset", pd.DataFrame(rows, columns=["Stage", *CLASSES]))
