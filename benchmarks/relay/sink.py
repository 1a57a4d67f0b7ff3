"""A worker that reads each exchange and calls it compared: `sink.py HUB ROUTE REFERENCE`"""

import sys
from pathlib import Path

import uvloop

from proxy.messages import Pair, Reason, Result
from proxy.queue.local import LocalInbox

WINDOW = 256


def main(hub, route, reference):
    async def settle(exchange):
        return Result(exchange.model, reference, Reason.GENERATED, exchange.id)

    uvloop.run(LocalInbox([Path(hub)]).serve(Pair(route, reference), settle, WINDOW))


if __name__ == "__main__":
    main(*sys.argv[1:])
