"""What the main process tells its children."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from proxy.config.settings import Role, Settings

Job = Role | Literal["publisher"]
"""What a child process does. The publisher carries a relay's exchanges to a fleet's queue."""


class Plan(BaseModel):
    settings: Settings
    child_urls: dict[str, str]
    sockets: Path
    """A folder that only this user can enter, since exchanges pass through the sockets in it."""

    @property
    def hubs(self) -> list[Path]:
        return [self.sockets / f"relay{index}" for index in range(self.settings.workers)]


class Order(BaseModel):
    plan: Plan
    job: Job
    index: int = 0
    listener: int = -1
    """The descriptor of an inherited listening socket."""
