"""A table like the `table` fixture, whose audio no fixture model was trained on."""

import soundfile

from tests.support import fake_corpora


def write_held_out_table(directory):
    """Write the custom corpus to `directory` with reversed clips, which keep their pitch. Return the table path."""
    table_path = fake_corpora.write_custom_corpus(directory)
    for clip_path in directory.glob("clips/*.wav"):
        samples, sample_rate = soundfile.read(clip_path)
        soundfile.write(clip_path, samples[::-1], sample_rate)
    return table_path
