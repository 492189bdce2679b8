"""From recordings to timelines: the cuts, the transcripts, the predictions, the time and the memory."""
