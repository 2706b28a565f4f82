"""The waveform augmentations, measured on tones."""

import random
import shutil

import numpy as np
import pytest

from speechbrain_ser import InputError, augment
from speechbrain_ser.augment.apply import AUGMENTATION_FACTORIES, apply_augmentation, build_augmentation
from speechbrain_ser.config.settings import AUGMENTATION_NAMES
from tests.support.fake_corpora import generate_tone

SAMPLE_RATE = 16000
CLIP = generate_tone(0, 1000, 3) + generate_tone(1, 6000, 3) + generate_tone(2, 80, 3)
SINE_FREQUENCY = 1000
SINE = np.sin(2 * np.pi * SINE_FREQUENCY * np.arange(SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32) / 2


def augment_clip(name, seed=0, clip=CLIP):
    if name == "amr" and not shutil.which("sox"):
        pytest.skip("needs sox")
    return apply_augmentation(clip, build_augmentation(name), seed)


def convert_to_decibels(amplitude_ratio):
    return 20 * np.log10(amplitude_ratio)


def get_generator_states():
    _, numpy_key, *numpy_position = np.random.get_state()
    return random.getstate(), numpy_key.tolist(), numpy_position


def test_settings_name_every_augmentation():
    assert AUGMENTATION_FACTORIES.keys() == set(AUGMENTATION_NAMES)


@pytest.mark.parametrize("name", AUGMENTATION_NAMES)
def test_augmentation_changes_clip_reproducibly(name):
    augmented = augment_clip(name)
    assert not np.array_equal(augmented, CLIP)
    assert np.array_equal(augment_clip(name), augmented)


@pytest.mark.parametrize("name", ["telephone", "g711", "gsm", "amr", "opus"])
def test_codec_passes_only_the_telephone_band(name):
    augmented = augment_clip(name)
    spectrum = np.abs(np.fft.rfft(augmented[SAMPLE_RATE : 2 * SAMPLE_RATE]))  # in bins of 1 Hz
    assert spectrum[1000] > 100 * spectrum[6000]
    assert spectrum[1000] > 30 * spectrum[80]
    assert len(augmented) == pytest.approx(len(CLIP), abs=160)


def test_noise_has_the_requested_snr():
    noise = augment_clip("noise_10db") - CLIP
    assert convert_to_decibels(CLIP.std() / noise.std()) == pytest.approx(10, abs=0.01)


def test_crop_duration_is_in_range():
    for seed in range(9):
        assert 0.6 <= len(augment_clip("crop", seed)) / SAMPLE_RATE <= 2


def test_room_decays_by_30_db_in_half_of_rt60():
    impulse = np.eye(1, SAMPLE_RATE, dtype=np.float32)[0]
    response = apply_augmentation(impulse, augment.Room(rt60_low=0.5, rt60_high=0.5), 0)
    assert convert_to_decibels(response[1:801].std() / response[4001:4801].std()) == pytest.approx(30, abs=1.5)


def test_speed_scales_tempo_and_pitch_together():
    speed_changes = []
    for seed in range(20):
        augmented = augment_clip("speed", seed, SINE)
        speed_factor = len(SINE) / len(augmented)
        frequencies = np.fft.rfftfreq(len(augmented), 1 / SAMPLE_RATE)
        pitch = frequencies[np.abs(np.fft.rfft(augmented)).argmax()]
        assert pitch == pytest.approx(SINE_FREQUENCY * speed_factor, abs=1)
        assert 0.05 - 1e-3 <= abs(speed_factor - 1) <= 0.12 + 1e-3
        speed_changes.append(speed_factor - 1)
    assert min(speed_changes) < -0.1
    assert max(speed_changes) > 0.1


def test_overdrive_clips_up_to_12_db_below_peak():
    attenuations_db = []
    for seed in range(20):
        augmented = augment_clip("gain", seed, SINE)
        threshold = augmented.max()
        is_clipped = np.abs(SINE) > threshold
        assert np.array_equal(augmented[~is_clipped], SINE[~is_clipped])
        assert np.array_equal(augmented[is_clipped], np.sign(SINE[is_clipped]) * threshold)
        attenuations_db.append(convert_to_decibels(SINE.max() / threshold))
    assert 0 < min(attenuations_db) < 3
    assert 9 < max(attenuations_db) <= 12


def test_missing_sox_fails_at_construction(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs the sox program"):
        augment.Codec()


def test_global_generators_are_restored():
    expected = get_generator_states()
    apply_augmentation(CLIP, lambda waveforms: waveforms * random.random() * np.random.rand(), 0)
    assert get_generator_states() == expected


def test_global_generators_are_restored_on_error():
    expected = get_generator_states()
    with pytest.raises(InputError, match="wav_augment"):
        apply_augmentation(CLIP, lambda: None, 0)
    assert get_generator_states() == expected
