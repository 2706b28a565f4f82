"""Speaker diarization, crosstalk detection and speaker linking."""
