"""Small clips and tiny encoders for the tests."""

import csv
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
import transformers

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import read_audio

DEMO = Path(__file__).parents[1] / "demo"
FACE_CLIP = DEMO / "clips" / "synthetic01" / "1.mp4"
WORDS = "it was good bad very not the film i liked hated fine a b c . ,".split()  # noqa: SIM905
CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".ogg": "libopus"}
TINY_WHISPER = "openai/whisper-tiny"
TINY = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}


def tone(seconds, hertz=220.0, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def write_clip(path, sound=None, frames=None, rate=16_000, fps=4, rotation=0):
    """`sound` is (samples,) or (channels, samples); `frames` are RGB images."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as clip:
        if frames is not None:
            height, width = frames[0].shape[:2]
            video = clip.add_stream("libx264", rate=fps, width=width, height=height, options={"crf": "15"})
            if rotation:
                video.set_display_rotation(rotation)
        if sound is not None:
            sound = np.atleast_2d(sound)
            layout = "mono" if len(sound) == 1 else "stereo"
            audio = clip.add_stream(CODECS.get(path.suffix, "aac"), rate=rate, layout=layout)
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound), format="fltp", layout=layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            clip.mux([*audio.encode(frame), *audio.encode()])
        if frames is not None:
            for image in frames:
                clip.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))
            clip.mux(video.encode())
    return path


def clock(start, end, rate, track=0):
    """A sweep whose pitch tells the time: 200 Hz, and 100 more each second. Each further track is 100 Hz higher."""
    time = np.arange(round(start * rate), round(end * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (200 + 100 * track + 50 * time) * time)).astype(np.float32)


def write_recording(path, codec, seconds=20, gap=(0, 0), tracks=1, video=None, rate=48_000):
    """`clock` on each track, with no packets during `gap`. A frame's brightness is ten times its time."""
    with av.open(str(path), "w") as file:
        sounds = [file.add_stream(codec, rate=rate, layout="mono") for _ in range(tracks)]
        packets, film = [], video and file.add_stream(video, rate=25, width=32, height=32)
        for track, stream in enumerate(sounds):
            frame = av.AudioFrame.from_ndarray(clock(0, seconds, rate, track)[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            own = [*stream.encode(frame), *stream.encode()]
            packets += [p for p in own if p.pts is None or not gap[0] < p.pts * p.time_base < gap[1]]
        for number in range(25 * seconds + 1 if film else 0):
            image = np.full((32, 32, 3), round(0.4 * number), np.uint8)
            packets += film.encode(av.VideoFrame.from_ndarray(image, format="rgb24") if number < 25 * seconds else None)
        file.mux(
            sorted(packets, key=lambda packet: (packet.dts or 0) * (packet.time_base or 0))
            if film or tracks > 1
            else packets
        )
    return path


def face_image():
    with av.open(str(FACE_CLIP)) as clip:
        return next(clip.decode(video=0)).to_ndarray(format="rgb24")


def save_tiny_bert(folder, seed=0):
    torch.manual_seed(seed)
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **TINY)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=True).save_pretrained(folder)
    return str(folder)


def save_tiny_speech(folder, family, **options):
    """The real class with random weights. Its biases are made non-zero, as trained ones are: they let padding in."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **TINY, **options
    )
    model = transformers.AutoModel.from_config(config)
    for name, weights in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weights, std=0.3)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def demo_speech(dialogue, turns=range(1, 6)):
    """Each turn's transcript and sound, without the silence around it."""
    with (DEMO / "labels.csv").open() as file:
        texts = {int(row["clip_id"]): row["text"] for row in csv.DictReader(file) if row["video_id"] == dialogue}
    sounds = (read_audio([Clip(DEMO / "clips" / dialogue / f"{turn}.mp4")], 16_000) for turn in turns)
    loud = ((sound, np.flatnonzero(np.abs(sound) > 0.02)) for sound in sounds)
    return [(texts[turn], sound[at[0] : at[-1]]) for turn, (sound, at) in zip(turns, loud, strict=True)]


def joined(sounds, pause):
    """The sounds with `pause` seconds before, between and after them, and each one's start and end."""
    ends = np.cumsum([len(sound) / 16_000 + pause for sound in sounds])
    silence = np.zeros(round(16_000 * pause), np.float32)
    times = [(end - len(sound) / 16_000, end) for sound, end in zip(sounds, ends, strict=True)]
    return np.concatenate([silence, *(part for sound in sounds for part in (sound, silence))]), times


def shared_words(heard, spoken):
    words = [{word.strip(".,!?") for word in text.lower().split()} for text in (heard, spoken)]
    return len(words[0] & words[1]) / len(words[1])
