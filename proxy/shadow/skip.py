"""Ending a shadow early."""

from proxy.messages import Reason


class Skip(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason
