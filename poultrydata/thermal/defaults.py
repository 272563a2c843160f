"""The defaults that the functions and the commands share. It loads quickly, for the CLI's help."""

MAX_GAP_SECONDS = 0.5
MIN_SCORE = 0.25
STATISTIC = "p99"
PICTURES = 50
