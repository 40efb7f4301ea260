"""One agent: its loop, its answer and its attachments."""
