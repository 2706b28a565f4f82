"""Inter-annotator agreement coefficients."""

import math

import pandas as pd
import pytest

from speechbrain_ser.metrics.agreement import compute_cohen_kappa, compute_krippendorff_alpha


def test_kappa_matches_worked_example():
    # (0.7 - 0.5) / (1 - 0.5). The last rows have only one annotation.
    pairs = [("y", "y")] * 20 + [("y", "n")] * 5 + [("n", "y")] * 10 + [("n", "n")] * 15 + [("y", "")] * 9
    assert compute_cohen_kappa(pd.DataFrame(pairs)) == pytest.approx(0.4)


def test_alpha_matches_published_example():
    # Krippendorff's example of four annotators with missing values.
    labels_by_annotator = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    annotations = pd.DataFrame(map(list, labels_by_annotator)).T.replace(".", "")
    assert compute_krippendorff_alpha(annotations) == pytest.approx(0.743, abs=5e-4)


@pytest.mark.parametrize("compute_coefficient", [compute_cohen_kappa, compute_krippendorff_alpha])
def test_single_label_is_undefined(compute_coefficient):
    assert math.isnan(compute_coefficient(pd.DataFrame([("y", "y")] * 3)))
