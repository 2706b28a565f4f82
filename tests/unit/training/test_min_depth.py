"""The selection of an encoder's depth from its validation losses."""

import pytest

from speechbrain_ser.training.ridge.layer_pruning import select_min_depth

LOSS_BY_LAYER = {3: 0.9, 4: 0.6, 5: 0.51, 6: 0.5}


@pytest.mark.parametrize(("tolerance", "expected_layer"), [(0, 6), (0.02, 5), (0.15, 4), (9, 3)])
def test_lowest_layer_within_tolerance(tolerance, expected_layer):
    assert select_min_depth(list(LOSS_BY_LAYER), LOSS_BY_LAYER.get, tolerance) == expected_layer
