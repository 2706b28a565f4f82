"""Discovery, decoding and reading of audio files."""
