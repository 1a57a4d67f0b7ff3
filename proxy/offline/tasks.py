"""Running work side by side."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure ends the rest. Unlike a task group, it raises that as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def drain(queue: deque[T], handle: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """`handle` may add to the queue."""

    async def work() -> None:
        while queue:
            await handle(queue.popleft())

    await together(work() for _ in range(at_once))
