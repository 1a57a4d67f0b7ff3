"""Saying a figure with its spread."""

import statistics


def spread(values, shape="{:.2f}"):
    """The median, and the range over the rounds."""
    middle, low, high = (shape.format(pick(values)) for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def ratios(values, peers):
    """Round by round."""
    return [ours / theirs for ours, theirs in zip(values, peers, strict=True)]
