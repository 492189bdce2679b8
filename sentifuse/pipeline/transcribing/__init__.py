"""Turning speech into text with Whisper, and a recording into utterances."""
