"""`python -m benchmarks.relay [throughput] [cpu] [latency] [isolation] [streams]`"""

import os
import resource
import sys

from benchmarks.relay import isolation, peers, proxies

PARTS = {
    "throughput": peers.throughput,
    "cpu": peers.cpu,
    "latency": peers.latency,
    "streams": peers.streams,
    "isolation": isolation.isolation,
}

os.sched_setaffinity(0, {proxies.LOAD_CORE})
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
sys.stdout.reconfigure(line_buffering=True)
with proxies.engine() as primary, proxies.engine() as reference:
    for name in sys.argv[1:] or PARTS:
        print(f"\n{PARTS[name].__doc__}")
        PARTS[name](primary, reference)
