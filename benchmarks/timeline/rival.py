"""faster-whisper at its fastest: int8, no beam search, and batches. It prints a JSON list of transcripts."""

import json
import os
import sys
from pathlib import Path

from faster_whisper import BatchedInferencePipeline, WhisperModel

from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import read_audio

if __name__ == "__main__":
    folder, *files = sys.argv[1:]
    model = BatchedInferencePipeline(
        WhisperModel(folder, compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
    )
    sounds = (read_audio([Clip(Path(file))], 16_000) for file in files)  # its own decoder fails with PyAV 19
    parts = (model.transcribe(sound, language="en", beam_size=1)[0] for sound in sounds)
    print(json.dumps([" ".join(part.text for part in own) for own in parts]))
