"""faster-whisper at its fastest: int8, no beam search, and batches. It prints a JSON list of transcripts."""

import json
import os
import sys

from faster_whisper import BatchedInferencePipeline, WhisperModel

if __name__ == "__main__":
    folder, *files = sys.argv[1:]
    model = BatchedInferencePipeline(
        WhisperModel(folder, compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
    )
    parts = (model.transcribe(file, language="en", beam_size=1)[0] for file in files)
    print(json.dumps([" ".join(part.text for part in own) for own in parts]))
