"""Generate the synthetic demo corpus: labels.csv and clips/<dialogue>/<turn>.mp4, beside this file.

    pip install piper-tts && python demo/generate.py

Nobody speaks or appears in it. The voices are Piper's, the faces are drawn here, and each label is the one
that this script set out to portray. Piper draws its own noise, so a second run gives other bytes.
"""

import csv
import random
import shutil
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import librosa
import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFilter
from piper import PiperVoice, SynthesisConfig

HERE = Path(__file__).parent
SPLITS = {"train": 40, "valid": 10, "test": 14}  # dialogues
TURNS = 5
VOICES = [
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "en/en_US/john/medium/en_US-john-medium",
    "en/en_GB/cori/high/en_GB-cori-high",
]
SAMPLE_RATE, FRAME_RATE, WIDTH, HEIGHT = 16_000, 5, 160, 128

SUBJECTS = [
    "film",
    "soup",
    "concert",
    "hotel",
    "book",
    "lecture",
    "garden",
    "game",
    "journey",
    "play",
    "coffee",
    "show",
]
VERDICTS = {
    3: ["wonderful", "superb", "a total delight", "brilliant"],
    2: ["good", "really nice", "enjoyable", "quite lovely"],
    -2: ["bad", "rather dull", "disappointing", "pretty poor"],
    -3: ["dreadful", "horrible", "a total disaster", "awful"],
}
OPINIONS = ["The {subject} was {verdict}.", "I thought it was {verdict}.", "That {subject} is {verdict}."]
REMARKS = [
    "So that was the {subject}.",
    "The {subject} is on Tuesday.",
    "Now, about the {subject}.",
    "Here is the {subject}.",
]
AGREEMENTS = ["I feel the same way.", "Same here.", "That is what I thought.", "I was going to say that."]


@dataclass(frozen=True)
class Turn:
    text: str
    label: int
    cue: str  # what gives the label away: words, tone, face, the previous turn, or nothing for a label of 0
    tone: int = 0  # -1 low and slow, 1 high and quick
    smile: int = 0

    @property
    def emotion(self) -> str:
        if self.label >= 0:
            return "joy" if self.label else "neutral"
        return "anger" if self.label == -3 or self.cue == "face" else "sadness"


@dataclass(frozen=True)
class Look:
    skin: tuple[int, int, int]
    hair: tuple[int, int, int]
    wall: tuple[int, int, int]
    shift: float


def write_dialogue(rng: random.Random) -> list[Turn]:
    subject, turns = rng.choice(SUBJECTS), []
    for _ in range(TURNS):
        can_agree = bool(turns) and turns[-1].cue == "words"
        cue = rng.choices(["words", "tone", "face", "nothing", "previous"], [4, 2.5, 2.5, 1, 7 * can_agree])[0]
        sign, remark = rng.choice([-1, 1]), rng.choice(REMARKS).format(subject=subject)
        if cue == "words":
            label = sign * rng.choice([2, 3])
            text = rng.choice(OPINIONS).format(subject=subject, verdict=rng.choice(VERDICTS[label]))
            turns.append(Turn(text, label, cue, tone=sign * (rng.random() < 0.3), smile=sign * (rng.random() < 0.3)))
        elif cue == "previous":
            turns.append(Turn(rng.choice(AGREEMENTS), turns[-1].label, cue))
        else:
            tone, smile = sign * (cue == "tone"), sign * (cue == "face")
            turns.append(Turn(remark, 2 * (tone + smile), cue, tone, smile))
    return turns


def speak(voice: PiperVoice, turn: Turn, rng: random.Random) -> np.ndarray:
    pitch = 2 ** ((3 * turn.tone + rng.uniform(-0.5, 0.5)) / 12)
    config = SynthesisConfig(length_scale=pitch * (1 - 0.15 * turn.tone))
    sound = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(turn.text, config)])
    # Played faster it is higher; the length scale has made up for the time.
    sound = librosa.resample(sound, orig_sr=round(voice.config.sample_rate * pitch), target_sr=SAMPLE_RATE)
    return sound * 0.4 * 1.8**turn.tone


def choose_look(rng: random.Random) -> Look:
    shade = rng.uniform(0.72, 1.0)
    return Look(
        skin=(int(240 * shade), int(200 * shade), int(170 * shade)),
        hair=(rng.randint(20, 90), rng.randint(15, 55), rng.randint(10, 40)),
        wall=(rng.randint(70, 130), rng.randint(90, 150), rng.randint(110, 170)),
        shift=rng.uniform(-14, 14),
    )


def draw_face(look: Look, smile: int, loudness: float, time: float) -> Image.Image:
    """Shaded brows and eye sockets above a bright nose are what a Haar cascade looks for."""
    zoom = 3
    image = Image.new("RGB", (WIDTH * zoom, HEIGHT * zoom), look.wall)
    pen = ImageDraw.Draw(image)
    x0, y0 = WIDTH / 2 + look.shift + 2 * np.sin(2 * time), HEIGHT / 2 + 2

    def tint(factor: float) -> tuple[int, ...]:
        return tuple(min(255, int(channel * factor)) for channel in look.skin)

    def at(x: float, y: float) -> tuple[float, float]:
        return (x0 + x) * zoom, (y0 + y) * zoom

    def oval(x: float, y: float, across: float, down: float, colour: tuple[int, ...]) -> None:
        pen.ellipse([at(x - across, y - down), at(x + across, y + down)], fill=colour)

    oval(0, 72, 52, 28, look.hair[::-1])
    oval(0, -12, 40, 42, look.hair)
    oval(0, 3, 35, 44, look.skin)
    for side in (-1, 1):
        oval(15 * side, -7, 11, 7, tint(0.68))
        oval(15 * side, -6, 7, 3.2, (225, 225, 225))
        oval(15 * side, -6, 3.6, 3.4, (35, 25, 20))
        pen.line([at(7 * side, -15 - 2 * smile), at(25 * side, -15 + smile)], fill=look.hair, width=3 * zoom)
    oval(0, 3, 3.5, 10, tint(1.08))
    oval(0, 13, 7, 2.4, tint(0.65))
    across = np.linspace(-1, 1, 15)
    upper = 27 + 7 * smile * (0.5 - across**2)
    lower = upper + 2 + (2 + 3 * loudness) * (1 - across**2)
    lips = [*zip(across, upper, strict=True), *zip(across[::-1], lower[::-1], strict=True)]
    pen.polygon([at(x * (13 + 4 * abs(smile)), y) for x, y in lips], fill=(110, 30, 35))
    return image.filter(ImageFilter.GaussianBlur(zoom * 0.6)).resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS)


def write_clip(path: Path, sound: np.ndarray, look: Look, smile: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as clip:
        clip.metadata["comment"] = "Synthetic: generated for the sentifuse demo"
        video = clip.add_stream("libx264", rate=FRAME_RATE, width=WIDTH, height=HEIGHT, options={"crf": "27"})
        audio = clip.add_stream("aac", rate=SAMPLE_RATE, layout="mono", bit_rate=24_000)
        for number, start in enumerate(range(0, len(sound), SAMPLE_RATE // FRAME_RATE)):
            loudness = np.abs(sound[start : start + SAMPLE_RATE // FRAME_RATE]).max() / np.abs(sound).max()
            clip.mux(video.encode(av.VideoFrame.from_image(draw_face(look, smile, loudness, number / FRAME_RATE))))
        frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
        clip.mux([*audio.encode(frame), *audio.encode(), *video.encode()])


def load_voice(name: str) -> PiperVoice:
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + end) for end in (".onnx", ".onnx.json")))


def main() -> None:
    rng, voices = random.Random(0), [load_voice(name) for name in VOICES]
    shutil.rmtree(HERE / "clips", ignore_errors=True)
    rows = [["video_id", "clip_id", "text", "label", "mode", "cue", "emotion"]]
    for number, split in enumerate((split for split, count in SPLITS.items() for _ in range(count)), start=1):
        dialogue, speakers = f"synthetic{number:02}", [(voice, choose_look(rng)) for voice in rng.sample(voices, 2)]
        for position, turn in enumerate(write_dialogue(rng), start=1):
            voice, look = speakers[position % 2]
            write_clip(HERE / "clips" / dialogue / f"{position}.mp4", speak(voice, turn, rng), look, turn.smile)
            rows.append([dialogue, position, turn.text, turn.label, split, turn.cue, turn.emotion])
    with (HERE / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
