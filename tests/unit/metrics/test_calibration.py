"""Temperature scaling and class prior correction."""

import numpy as np
import pytest

from speechbrain_ser import InputError
from speechbrain_ser.metrics.calibration import Calibration, fit_temperature

LABELS = ["neutral", "fear", "anger"]
CALIBRATION = Calibration([0.5, 0.25, 0.25])


def test_temperature_corrects_overconfidence():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((5000, 4))
    class_indices = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    temperature, _ = fit_temperature(3 * logits, np.eye(4)[class_indices], np.ones(5000))
    assert temperature == pytest.approx(3, rel=0.05)


def test_class_priors_follow_bayes_rule():
    calibration = CALIBRATION.with_class_priors({"Neutral": 0.8}, LABELS)
    np.testing.assert_allclose(calibration.apply(np.log([[0.2, 0.4, 0.4]])), [[0.5, 0.25, 0.25]])


@pytest.mark.parametrize("priors", [{"neutrl": 0.8}, {"neutral": 1.0}, {"fear": 0}])
def test_invalid_class_priors_are_rejected(priors):
    with pytest.raises(InputError, match="class_shares"):
        CALIBRATION.with_class_priors(priors, LABELS)
