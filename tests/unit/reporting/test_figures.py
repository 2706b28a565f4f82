"""Saving figures."""

import matplotlib.image

from speechbrain_ser.reporting.figures import ConfusionPanel, plot_confusion_matrices, save_figure


def test_saved_figure_is_not_cropped(tmp_path):
    labels = ["anger", "boredom", "disgust", "fear", "happiness", "neutral", "sadness"]
    panels = [ConfusionPanel(title, labels, [[1] * 7] * 7) for title in ("a\nb", "a\nb", "a\nb", "a\nlong\ntitle")]
    save_figure(plot_confusion_matrices(panels), tmp_path / "figure")
    image = matplotlib.image.imread(tmp_path / "figure.png")
    assert (image[[0, -1]] == 1).all()
    assert (image[:, [0, -1]] == 1).all()
