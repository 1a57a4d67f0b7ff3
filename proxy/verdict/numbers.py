"""Figures as they stand in a sentence."""


def percent(share: float) -> str:
    return f"{share:.{0 if share >= 0.01 else 1}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
