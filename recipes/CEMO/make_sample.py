"""Synthesize the bundled sample with espeak-ng.

Usage: python recipes/CEMO/make_sample.py [OUTPUT_DIRECTORY]

The sentences and their labels are model-written. Each class has its own pitch, speech rate and vocabulary, so the
classes are separable. The speech is not realistic: use the sample only as a smoke test.
"""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 8000
PAUSE_FRAME_COUNT = SAMPLE_RATE // 2
GAIN = 0.7
CHANNEL_BY_ROLE = {"caller": 0, "agent": 1}
SEX_BY_VOICE_PREFIX = {"m": "male", "f": "female"}
# The probabilities that the second annotator's major label is neutral, and that there is a minor label.
NEUTRAL_LABEL_PROBABILITY = 0.15
MINOR_LABEL_PROBABILITY = 0.2
# espeak-ng voice variants. There is one call for each caller voice.
CALLER_VOICES = ("m1", "f1", "m2", "f2", "m3", "f3", "m4", "f4", "m5", "f5")
AGENT_VOICES = ("m6", "m7")
CALLER_EMOTIONS = (
    "neutral",
    "fear",
    "fear",
    "anger",
    "neutral",
    "fear",
    "anger",
    "positive",
    "neutral",
    "positive",
    "positive",
)
# The key is the index of the caller's turn that the agent's turn precedes.
AGENT_EMOTIONS = {0: "neutral", 4: "anger", 7: "neutral"}
# The pitch, from 0 to 99, and the speech rate in words per minute.
PROSODY = {"anger": (35, 205), "fear": (85, 220), "neutral": (45, 160), "positive": (68, 175)}
FINE_LABELS = {
    "anger": ("impatience", "annoyance", "hot anger"),
    "fear": ("anxiety", "stress", "panic"),
    "neutral": ("neutral",),
    "positive": ("relief", "interest"),
}
SENTENCE_PREFIXES = ("", "Oui, ", "Écoutez, ", "Alors, ", "Bon, ", "Madame, ")
SENTENCES = {
    ("caller", "anger"): (
        "ça fait une heure que j' attends",
        "vous ne m' écoutez pas du tout",
        "je l' ai déjà dit trois fois",
        "c' est vraiment inadmissible",
        "arrêtez avec vos questions",
    ),
    ("caller", "fear"): (
        "mon père ne respire plus",
        "[souffle] venez vite, j' ai très peur",
        "elle ne se réveille pas",
        "il y a du sang partout",
        "je ne sais pas quoi faire [souffle]",
        "mon bébé est tout bleu",
    ),
    ("caller", "neutral"): (
        "c' est au troisième étage",
        "il a soixante-douze ans",
        "la porte est à gauche",
        "j' habite près de la gare",
        "elle prend un comprimé le soir",
        "[silence] le code est sur la grille",
    ),
    ("caller", "positive"): (
        "merci beaucoup pour votre aide",
        "il va déjà mieux",
        "me voilà rassuré",
        "c' est très gentil à vous",
        "elle ouvre les yeux, quel bonheur",
        "c' est parfait, merci",
    ),
    ("agent", "anger"): ("laissez-moi parler à la fin", "répondez à ma question", "cessez de crier"),
    ("agent", "neutral"): ("quelle est votre adresse", "je vous écoute", "une équipe est en route"),
}
SYNTHETIC_NOTICE = """SYNTHETIC DATA. These calls never took place. Their sentences and labels are model-written, and
espeak-ng speaks them (../make_sample.py). Every output made from this folder says so, because of this file.
"""


def synthesize_speech(text: str, voice: str, emotion: str, rng: np.random.Generator) -> np.ndarray:
    """Synthesize `text` in `voice` at SAMPLE_RATE, with the prosody of `emotion` perturbed by `rng`."""
    pitch, speech_rate = (round(value * rng.uniform(0.9, 1.1)) for value in PROSODY[emotion])
    # Join elisions, and remove non-speech tags such as "[souffle]".
    tokens = text.replace("' ", "'").split()
    spoken_text = " ".join(token for token in tokens if not token.startswith("["))
    voice_options = ["-v", f"fr+{voice}", "-p", str(pitch), "-s", str(speech_rate)]
    command = ["espeak-ng", *voice_options, "-z", "--stdout", spoken_text]
    process = subprocess.run(command, capture_output=True, check=True)
    samples, source_sample_rate = soundfile.read(io.BytesIO(process.stdout))
    return GAIN * soxr.resample(samples, source_sample_rate, SAMPLE_RATE)


def list_turns() -> list[tuple[str, str]]:
    """Return the role and the emotion of each turn of a call, in chronological order."""
    turns = []
    for index, emotion in enumerate(CALLER_EMOTIONS):
        if index in AGENT_EMOTIONS:
            turns.append(("agent", AGENT_EMOTIONS[index]))
        turns.append(("caller", emotion))
    return turns


def sample_annotations(emotion: str, rng: np.random.Generator) -> dict[str, str]:
    """Sample the label columns of two simulated annotators with `rng`, from the fine labels of `emotion`."""
    first_label, second_label = rng.choice(FINE_LABELS[emotion], 2)
    return {
        "coder1_major": first_label,
        "coder1_minor": "",
        "coder2_major": "neutral" if rng.random() < NEUTRAL_LABEL_PROBABILITY else second_label,
        "coder2_minor": second_label if rng.random() < MINOR_LABEL_PROBABILITY else "",
    }


def write_call(call_index: int, output_directory: Path, rng: np.random.Generator) -> list[dict[str, object]]:
    """Write call `call_index`, sampled with `rng`, to `output_directory`, and return its rows of segments.csv."""
    call_name = f"synthetic_{call_index + 1:02}"
    file_name = f"{call_name}.flac"
    agent_index = call_index % len(AGENT_VOICES)
    speaker_by_role = {"caller": f"caller_{call_index + 1:02}", "agent": f"agent_{agent_index + 1}"}
    voice_by_role = {"caller": CALLER_VOICES[call_index], "agent": AGENT_VOICES[agent_index]}
    pause = np.zeros((PAUSE_FRAME_COUNT, 2))
    blocks = []
    rows = []
    for turn_number, (role, emotion) in enumerate(list_turns(), start=1):
        voice = voice_by_role[role]
        channel = CHANNEL_BY_ROLE[role]
        sentence = rng.choice(SENTENCE_PREFIXES) + rng.choice(SENTENCES[role, emotion])
        samples = synthesize_speech(sentence, voice, emotion, rng)
        stereo_samples = np.outer(samples, np.eye(2)[channel])
        blocks += [pause, stereo_samples]
        stop = sum(map(len, blocks)) / SAMPLE_RATE
        start = stop - len(samples) / SAMPLE_RATE
        rows.append(
            {
                "ID": f"{call_name}_{turn_number:02}",
                "call": call_name,
                "wav": file_name,
                "channel": channel,
                "start": f"{start:.3f}",
                "stop": f"{stop:.3f}",
                "speaker": speaker_by_role[role],
                "role": role,
                "sex": SEX_BY_VOICE_PREFIX[voice[0]],
                **sample_annotations(emotion, rng),
                "text": sentence,
            }
        )
    soundfile.write(output_directory / file_name, np.concatenate([*blocks, pause]), SAMPLE_RATE, "PCM_16")
    return rows


def write_sample(output_directory: Path) -> None:
    """Write the calls, segments.csv and SYNTHETIC.txt to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    rows = []
    for call_index in range(len(CALLER_VOICES)):
        rows += write_call(call_index, output_directory, rng)
    with open(output_directory / "segments.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    (output_directory / "SYNTHETIC.txt").write_text(SYNTHETIC_NOTICE, encoding="utf-8")


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("sample"))
