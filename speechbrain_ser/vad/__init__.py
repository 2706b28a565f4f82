"""Voice activity detection (VAD) and segmentation."""
