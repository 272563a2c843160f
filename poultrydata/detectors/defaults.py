"""The defaults that commands show in their help, which has to load quickly."""

# Low enough that the whole precision-recall curve is there to be scored.
LEAST_SCORE = 0.001
# For boxes that a person is going to correct.
LABEL_SCORE = 0.25

FIELD_STRIDE = 32
FIELD_PICTURES = 20
