"""agy's transcripts on disk: finding them, decoding their lines, and putting their steps in order."""
