"""What the dual network's training and its use in flight must agree on."""

CELL_PX = 4
"""One descriptor covers this many pixels a side."""

BLANK = 118
"""The intensity of pixels without image data."""

SHARPNESS = 24.0
"""Turns confidence times cosine similarity into a log-likelihood."""
