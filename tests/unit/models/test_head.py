"""The classification heads."""

from speechbrain_ser import models


def test_paper_head_parameter_count():
    head = models.PaperHead(widths=[1024], classes=4)
    assert sum(parameter.numel() for parameter in head.parameters()) == 1_053_700
