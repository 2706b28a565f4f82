"""Generated files in the layout of each corpus. The audio is a sine tone with noise."""

import csv
import itertools
import zlib

import numpy as np
import soundfile

SAMPLE_RATE = 16000
MELD_LABELS = ("anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise")
MELD_CLIP_DIRECTORIES = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
KEYWORD_BY_LABEL = {"anger": "assez", "fear": "peur", "neutral": "porte"}


def generate_tone(noise_key, pitch=200, seconds=0.4, rate=SAMPLE_RATE):
    """Return `seconds` of a sine of `pitch` Hz at sample rate `rate`, plus noise that is seeded by `noise_key`."""
    rng = np.random.default_rng(zlib.crc32(str(noise_key).encode()))
    times = np.arange(round(seconds * rate)) / rate
    samples = 0.3 * np.sin(2 * np.pi * pitch * times) + 0.02 * rng.standard_normal(len(times))
    return samples.astype(np.float32)


def write_clip(path, salt="", **tone_options):
    """Write `generate_tone(**tone_options)` to `path`, with noise that is seeded by `salt` and the file name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generate_tone(salt + path.name, **tone_options), tone_options.get("rate", SAMPLE_RATE))


def write_rows(path, rows, **dialect):
    """Write the dictionaries `rows` to `path` as CSV, with the formatting options `dialect`. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_custom_corpus(directory):
    """Write 36 clips of 6 speakers and 3 classes, with one pitch per class, to `directory`. Return the table's path."""
    rows = []
    for speaker, (class_index, label), repetition in itertools.product(
        range(1, 7), enumerate(KEYWORD_BY_LABEL), range(2)
    ):
        wav = f"clips/s{speaker}_{label}_{repetition}.wav"
        write_clip(directory / wav, pitch=200 * 2**class_index, seconds=0.4 + 0.1 * speaker + 0.3 * repetition)
        text = f"{KEYWORD_BY_LABEL[label]} secret{speaker} $5"
        if repetition:
            text += " oui"
        has_transcript = (speaker + repetition) % 6 != 0
        rows.append(
            {
                "wav": wav,
                "speaker": f"person{speaker}",
                "label": label,
                "text": text if has_transcript else "",
                "sex": "M" if speaker % 2 else "F",
                "call": f"c{speaker}",
                "turn": 2 * class_index + repetition,
            }
        )
    return write_rows(directory / "table.csv", rows)


def write_emodb(directory):
    """Write 5 speakers and 3 classes in EmoDB's layout to `directory`."""
    for speaker, emotion in itertools.product(("03", "08", "09", "10", "11"), "WNT"):
        write_clip(directory / "wav" / f"{speaker}a01{emotion}a.wav")


def write_ravdess(directory):
    """Write 24 actors and 2 classes in RAVDESS's layout to `directory`."""
    for actor, emotion in itertools.product(range(1, 25), (1, 5)):
        write_clip(directory / f"Actor_{actor:02}" / f"03-01-0{emotion}-01-01-01-{actor:02}.wav")


def write_cafe(directory):
    """Write 12 actors and 2 classes in CaFE's layout to `directory`."""
    for actor, emotion in itertools.product(range(1, 13), "CN"):
        write_clip(directory / "ColŠre" / f"{actor:02}-{emotion}-1-1.wav")


def write_oreau(directory):
    """Write 5 speakers and 2 classes in Oréau's layout to `directory`."""
    for speaker, emotion in itertools.product(range(10, 15), "CN"):
        write_clip(directory / "f" / "sessc" / f"{speaker}a01{emotion}a.wav")


def write_crema_d(directory):
    """Write 5 actors and 3 classes in CREMA-D's layout to `directory`, with the starter recipe's table."""
    rows = []
    for actor, label in itertools.product(range(1001, 1006), ("anger", "disgust", "neutral")):
        wav = f"AudioWAV/{actor}_DFA_{label[:3].upper()}_XX.wav"
        write_clip(directory / wav)
        rows.append({"wav": wav, "speaker": actor, "label": label})
    write_rows(directory / "clearest.csv", rows)


def write_resd(directory):
    """Write 5 dialogues and 2 classes in RESD's layout to `directory`."""
    for split in ("train", "test"):
        rows = []
        for dialogue, emotion in itertools.product(range(5), ("anger", "fear")):
            name = f"{dialogue}_{emotion} {split}"
            write_clip(directory / split / f"d{dialogue}" / f"{name}.flac")
            rows.append(
                {"name": name, "path": f"d{dialogue}/{name}.wav", "emotion": emotion, "text": KEYWORD_BY_LABEL[emotion]}
            )
        write_rows(directory / f"{split}.csv", rows)


def write_meld(directory):
    """Write 3 dialogues per split, with all 7 classes, in MELD's layout to `directory`."""
    for split, clip_directory in MELD_CLIP_DIRECTORIES.items():
        rows = []
        for dialogue, (turn, emotion) in itertools.product(range(3), enumerate(MELD_LABELS)):
            write_clip(directory / clip_directory / f"dia{dialogue}_utt{2 * turn}.wav", salt=split)
            rows.append(
                {
                    "Utterance": f"It\x92s {emotion}",
                    "Speaker": f"Role {turn + dialogue}",
                    "Emotion": emotion,
                    "Dialogue_ID": dialogue,
                    "Utterance_ID": 2 * turn,
                }
            )
        write_rows(directory / f"{split}_sent_emo.csv", rows)


def write_iemocap(directory, turn_counts=None, female_turn_counts=None):
    """Write five sessions in IEMOCAP's layout.

    Arguments
    ---------
    directory : Path
        Receives the session directories.
    turn_counts : dict or None
        For each label code, the number of turns in each session. The default is 4 turns of 6 labels.
    female_turn_counts : list or None
        For each session, how many of the first turns are the woman's. By default the speakers alternate.
    """
    turn_counts = turn_counts or dict.fromkeys(("ang", "hap", "neu", "sad", "exc", "xxx"), [4] * 5)
    for session_index in range(5):
        labels = []
        for label, counts in turn_counts.items():
            labels += [label] * counts[session_index]
        if female_turn_counts:
            sexes = ["F" if index < female_turn_counts[session_index] else "M" for index in range(len(labels))]
        else:
            sexes = ["F" if index % 2 else "M" for index in range(len(labels))]
        _write_iemocap_session(directory, session_index + 1, labels, sexes)


def _write_iemocap_session(directory, session, labels, sexes):
    """Write one turn per item of `labels` and `sexes`, and the extraneous lines and files that the release has."""
    session_directory = directory / f"Session{session}"
    wav_directory = session_directory / "sentences" / "wav"
    dialogues = [f"Ses0{session}F_impro05a", f"Ses0{session}M_script01_1b", f"Ses0{session}F_impro01"]
    evaluations = {name: ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]", ""] for name in dialogues}
    transcripts = {name: ["M: Mm-hmm.", f"{name}_MXX0 [001.0000-002.0000]: no label"] for name in dialogues}
    for index, (label, sex) in enumerate(zip(labels, sexes, strict=True)):
        dialogue = dialogues[index % 3]
        turn_id = f"{dialogue}_{sex}{index:03}"
        ratings = f"[{1 + index % 5}.0000, {2 + index % 3}.5000, {1 + index % 4}.0000]"
        evaluations[dialogue].append(f"[{index}.1000 - {index}.5000]\t{turn_id}\t{label}\t{ratings}")
        evaluations[dialogue] += ["C-E2:\tNeutral;\t()", "A-E3:\tval 3; act 2; dom  2;\t()", ""]
        text = "words" if index % 7 else "[LAUGHTER]"
        transcripts[dialogue].append(f"{turn_id} [{index:03}.1000-{index:03}.5000]: {text}")
        write_clip(wav_directory / dialogue / f"{turn_id}.wav", seconds=0.2)

    line_ending = "\r\n" if session % 2 else "\n"
    contents = {"EmoEvaluation": evaluations, "transcriptions": transcripts, "EmoEvaluation/Attribute": evaluations}
    for subdirectory, lines_by_dialogue in contents.items():
        text_directory = session_directory / "dialog" / subdirectory
        text_directory.mkdir(parents=True)
        for dialogue, lines in lines_by_dialogue.items():
            (text_directory / f"{dialogue}.txt").write_bytes(line_ending.join(lines).encode())
            (text_directory / f"._{dialogue}.txt").write_bytes(b"\0\5\26\7\xff")
    (wav_directory / dialogues[0] / f"._{dialogues[0]}_F000.wav").write_bytes(b"\0\5")
    (wav_directory / dialogues[0] / "stray.pk").write_bytes(b"\0")


def write_unlabelled_calls(directory):
    """Write 6 recordings to `directory`, and a table with one speech segment and one noise segment of each."""
    rows = []
    for call in range(6):
        write_clip(directory / f"{call}.wav", seconds=2)
        for start, text in enumerate(["hi", "[noise]"]):
            rows.append({"wav": f"{call}.wav", "start": start, "stop": start + 1, "text": text})
    write_rows(directory / "segments.csv", rows)


CORPUS_WRITERS = {
    "calls": write_unlabelled_calls,
    "EmoDB": write_emodb,
    "RAVDESS": write_ravdess,
    "CaFE": write_cafe,
    "Oreau": write_oreau,
    "CREMA-D": write_crema_d,
    "RESD": write_resd,
    "MELD": write_meld,
    "IEMOCAP": write_iemocap,
}
