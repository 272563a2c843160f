"""Detections and tracks on disk: MOTChallenge text, and a CSV that keeps more."""
