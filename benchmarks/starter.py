"""Evaluate a model on unseen corpora and on calm calls, and the VAD on those corpora and on music."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from speechbrain_ser import EmotionClassifier
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.audio.recording import SAMPLE_RATE, Recording, read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.augment import Codec
from speechbrain_ser.augment.apply import apply_augmentation
from speechbrain_ser.models.runtime import configure_allocator
from speechbrain_ser.reporting.tables import format_markdown
from speechbrain_ser.vad.silero import contains_speech

LABELS = ("anger", "fear", "happiness", "neutral", "sadness")
ALERT_LABELS = ["anger", "fear"]
CHANNELS = ("clean", "telephone")
MAX_CLIP_SECONDS = 8
MUSIC_CHUNK_SECONDS = 3
NO_MATCH = "$^"  # the pattern of a class that a corpus does not have
# For each corpus, the regular expression that matches the file paths of each class, in the order of LABELS.
PATH_PATTERNS_BY_CORPUS = {
    "ased": ("Angry/", "Fearful/", "Happy/", "Neutral/", "Sad/"),
    "tess": ("_angry.wav", "_fear.wav", "_happy.wav", "_neutral.wav", "_sad.wav"),
    "cafe": tuple(f"/[0-9]+-{emotion_code}-" for emotion_code in "CPJNT"),
    "ravdess": tuple(f"/03-01-0{emotion_code}-" for emotion_code in (5, 6, 3, 1, 4)),
    "urdu": ("Angry/", NO_MATCH, "Happy/", "Neutral/", "Sad/"),
    "turev": ("Angry/", NO_MATCH, "Happy/", "Calm/", "Sad/"),
    "banglaser": (r"/\d\d-\d\d-03-", NO_MATCH, r"/\d\d-\d\d-01-", r"/\d\d-\d\d-05-", r"/\d\d-\d\d-02-"),
    "jvnv": ("_anger_", "_fear_", "_happy_", NO_MATCH, "_sad_"),
}


def list_clips(corpus_name: str, corpus_directory: Path) -> pd.DataFrame:
    """Return the wav and label of each audio file in `corpus_directory`. The label is missing if not in LABELS."""
    clips = pd.DataFrame({"wav": map(str, find_audio_files(corpus_directory)), "label": None})
    for label, pattern in zip(LABELS, PATH_PATTERNS_BY_CORPUS[corpus_name], strict=True):
        clips.loc[clips["wav"].str.contains(pattern), "label"] = label
    return clips


def read_clips(table_path: Path) -> pd.DataFrame:
    """Return the wav and label columns of the CSV file at `table_path`, whose paths may be relative to it."""
    clips = pd.read_csv(table_path, usecols=["wav", "label"])
    return clips.assign(wav=[str(table_path.parent / wav) for wav in clips["wav"]])


def sample_clips(clips: pd.DataFrame, clips_per_class: int) -> pd.DataFrame:
    """Sample up to `clips_per_class` of the `clips` of at most MAX_CLIP_SECONDS, for each of LABELS."""
    clips = clips[clips["label"].isin(LABELS)]
    short_clips = clips[[soundfile.info(wav).duration <= MAX_CLIP_SECONDS for wav in clips["wav"]]]
    return short_clips.sample(frac=1, random_state=0).groupby("label").head(clips_per_class).reset_index(drop=True)


def compute_ua(reference_labels: pd.Series, predicted_labels: pd.Series) -> float:
    """Return the mean recall of `predicted_labels` over the classes in `reference_labels`, in percent."""
    class_recalls = (predicted_labels == reference_labels).groupby(reference_labels).mean()
    return 100 * class_recalls.mean()


def evaluate_clips(classifier: EmotionClassifier, clips: pd.DataFrame, channel_name: str) -> dict[str, object]:
    """Evaluate a model on labelled clips. A clip that it rejects counts as an error.

    Arguments
    ---------
    classifier : EmotionClassifier
        The model.
    clips : pd.DataFrame
        The result of `sample_clips`.
    channel_name : str
        One of CHANNELS. Telephone audio passes through a random codec, which depends only on the clip.

    Returns
    -------
    dict[str, object]
        The columns of a table row. The metrics are in percent, and NaN if `clips` lack the classes for them.
    """
    waveforms = [read_audio(Segment(path, channel=0)) for path in clips["wav"]]
    if channel_name == "telephone":
        waveforms = [apply_augmentation(waveform, Codec(), "scoring") for waveform in waveforms]
    predictions = classifier.classify_batch(waveforms)
    predicted_labels = pd.Series([prediction.label for prediction in predictions])
    has_alert = pd.Series([bool(prediction.alert) for prediction in predictions])
    reference_labels = clips["label"]
    is_neutral = reference_labels == "neutral"
    has_alert_label = reference_labels.isin(ALERT_LABELS)
    return {
        "Clips": len(clips),
        "UA": compute_ua(reference_labels, predicted_labels),
        "Emotion called neutral": 100 * (predicted_labels[~is_neutral] == "neutral").mean(),
        "Anger and fear caught": 100 * predicted_labels[has_alert_label].isin(ALERT_LABELS).mean(),
        "Anger and fear alerted": 100 * has_alert[has_alert_label].mean(),
        "Neutral called anger or fear": 100 * predicted_labels[is_neutral].isin(ALERT_LABELS).mean(),
        "Neutral alerted": 100 * has_alert[is_neutral].mean(),
    }


def evaluate_calm_calls(classifier: EmotionClassifier, calls_directory: Path) -> dict[str, object]:
    """Return a table row with the false positives of `classifier` on the calm calls in `calls_directory`."""
    pipeline = CallPipeline(classifier)
    predictions = []
    call_hours = []
    for path in find_audio_files(calls_directory):
        recording = Recording(str(path)).decode_all()
        turns = pipeline.run(recording)
        predictions += [turn.prediction for turn in turns if turn.prediction and turn.prediction.label]
        call_hours.append(recording.duration / 3600)
    false_alert_count = sum(bool(prediction.alert) for prediction in predictions)
    return {
        "Calm calls": calls_directory.name,
        "Calls": len(call_hours),
        "Minutes": 60 * sum(call_hours),
        "Turns": len(predictions),
        "Called neutral": sum(prediction.label == "neutral" for prediction in predictions),
        "Called anger or fear": sum(prediction.label in ALERT_LABELS for prediction in predictions),
        "False alerts": false_alert_count,
        "False alerts per hour": false_alert_count / sum(call_hours),
    }


def evaluate_vad_on_speech(corpus_name: str, clips: pd.DataFrame) -> None:
    """Print how many of the `clips` of `corpus_name` the VAD rejects."""
    rejected_count = sum(not contains_speech(read_audio(Segment(path, channel=0))) for path in clips["wav"])
    print(f"Clips of {corpus_name} rejected as no speech: {rejected_count} of {len(clips)}.")


def evaluate_vad_on_music(music_directory: Path) -> None:
    """Print how many chunks of the tracks in `music_directory` the VAD accepts as speech."""
    chunks = []
    for path in find_audio_files(music_directory):
        samples = read_audio(Segment(str(path)))
        chunks += np.array_split(samples, len(samples) // (MUSIC_CHUNK_SECONDS * SAMPLE_RATE))
    false_positive_count = sum(map(contains_speech, chunks))
    print(f"Music chunks of {MUSIC_CHUNK_SECONDS} s detected as speech: {false_positive_count} of {len(chunks)}.")


def main() -> None:
    """Print the results for each directory in the options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter", help="the name or directory of the model")
    parser.add_argument("--per_class", type=int, default=70, help="the maximum number of clips per class and corpus")
    parser.add_argument("--tables", type=Path, nargs="+", default=[], help="CSV files of other corpora: wav, label")
    parser.add_argument("--channels", nargs="+", choices=CHANNELS, default=CHANNELS, help="the audio to score")
    parser.add_argument("--calm", type=Path, nargs="+", help="directories of calls that are assumed to be calm")
    parser.add_argument("--music", type=Path, help="a directory of hold music")
    for corpus_name in PATH_PATTERNS_BY_CORPUS:
        parser.add_argument(f"--{corpus_name}", type=Path, help="the directory of this corpus")
    options = parser.parse_args()
    configure_allocator()
    classifier = EmotionClassifier(options.model)
    clips_by_corpus = {table_path.stem: read_clips(table_path) for table_path in options.tables}
    for corpus_name in PATH_PATTERNS_BY_CORPUS:
        if corpus_directory := getattr(options, corpus_name):
            clips_by_corpus[corpus_name] = list_clips(corpus_name, corpus_directory)
            evaluate_vad_on_speech(corpus_name, clips_by_corpus[corpus_name])
    corpus_rows = []
    for corpus_name, clips in clips_by_corpus.items():
        sample = sample_clips(clips, options.per_class)
        for channel_name in options.channels:
            metrics = evaluate_clips(classifier, sample, channel_name)
            corpus_rows.append({"Corpus": corpus_name, "Channel": channel_name, **metrics})
    if corpus_rows:
        print(format_markdown(pd.DataFrame(corpus_rows)))
    if options.calm:
        calm_rows = [evaluate_calm_calls(classifier, directory) for directory in options.calm]
        print(format_markdown(pd.DataFrame(calm_rows)))
    if options.music:
        evaluate_vad_on_music(options.music)


if __name__ == "__main__":
    main()
