"""Is the proxy itself well, and how much of the traffic does it check?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from deploy.grafana.source.parts import (
    MODEL,
    OR_ZERO,
    PAIR,
    REFERENCE,
    board,
    figure,
    graph,
    quantile,
    rate,
    steps,
)

_PRIMARY = f'{MODEL}, backend="primary"'
_REQUESTS = rate("requests_total", _PRIMARY)
_LOST = f'{PAIR}, outcome=~"dropped|failed"'
_COMPARED = f'{PAIR}, outcome="compared"'


def dashboard() -> Dashboard:
    built = board("Proxy health", "driftline-health", "Traffic, errors, added latency, coverage and queues.")
    for title, panels in {
        "": _summary(),
        "Clients": _clients(),
        "Shadows": _shadows(),
        "Queues": _queues(),
    }.items():
        if title:
            built.with_row(Row(title))
        for panel in panels:
            built.with_panel(panel)
    return built


def _summary() -> list[Builder[Panel]]:
    errors = rate("request_errors_total", f'{_PRIMARY}, error=~"5..|unreachable|timeout|broken"')
    compared, lost = (f"({rate('shadows_total', where)}{OR_ZERO})" for where in (_COMPARED, _LOST))
    failing = figure(
        "Errors",
        "The primary's own: 5xx, and no whole answer.",
        "percentunit",
        f"({errors}{OR_ZERO}) / ({_REQUESTS} > 0)",
    )
    losing = figure(
        "Shadows lost",
        "Dropped or failed. Sampling is not loss.",
        "percentunit",
        f"{lost} / ({lost} + {compared} > 0)",
    )
    return [
        figure("Requests", "To the primary.", "reqps", _REQUESTS),
        failing.thresholds(steps("green", (0.05, "red"))),
        figure(
            "Added latency, p99",
            "The relay's own time before an answer begins.",
            "s",
            quantile(0.99, "added_latency_seconds"),
        ),
        figure(
            "Coverage",
            "The share of requests that were compared.",
            "percentunit",
            f"{compared} / ({rate('shadows_total', PAIR)} > 0)",
        ),
        losing.thresholds(steps("green", (0.1, "red"))),
        figure(
            "Paused references", "By the admin API.", "none", f"sum(driftline_paused{{{REFERENCE}}})"
        ).thresholds(steps("green", (1, "yellow"))),
    ]


def _clients() -> list[Builder[Panel]]:
    traffic = {"{{model}}: {{endpoint}}": rate("requests_total", _PRIMARY, "model, endpoint")}
    errors = {
        "primary {{error}}": rate("request_errors_total", _PRIMARY, "error") + OR_ZERO,
        "refused by the relay {{limit}}": rate("refused_requests_total", by="limit") + OR_ZERO,
    }
    added = {f"p{level}": quantile(level / 100, "added_latency_seconds") for level in (50, 99)}
    added["waiting for the relay, p99"] = quantile(0.99, "relay_lag_seconds")
    busy = f"{rate('relay_cpu_seconds_total', by='instance')} / sum by (instance) (driftline_relays)"
    return [
        graph("Traffic", "Requests that have ended.", "reqps", traffic),
        graph("Errors", "By status, or by how the answer broke off.", "reqps", errors),
        graph("Added latency", "Waiting is timed to about a millisecond.", "s", added),
        graph(
            "Open requests",
            "Streams included.",
            "short",
            {"{{instance}}": "sum by (instance) (driftline_open_requests)"},
            12,
        ),
        graph(
            "Relay CPU",
            "Of one core each. Near 100%, add --workers.",
            "percentunit",
            {"{{instance}}": busy},
            12,
        ),
    ]


def _shadows() -> list[Builder[Panel]]:
    compared, every = (rate("shadows_total", where, "reference") for where in (_COMPARED, PAIR))
    ceiling = f"max by (reference) (driftline_sample_ratio{{{REFERENCE}}} * (1 - driftline_paused))"
    coverage = {"{{reference}}": f"{compared} / ({every} > 0)", "{{reference}}: ceiling": ceiling}
    skipped = rate("shadows_total", f'{PAIR}, outcome="skipped"', "reason") + OR_ZERO
    lost = rate("shadows_total", _LOST, "reason") + OR_ZERO
    return [
        graph(
            "Coverage", "Below its ceiling, it follows the reference's throughput.", "percentunit", coverage
        ),
        graph(
            "Dropped and failed, by reason",
            "These were meant to be compared.",
            "reqps",
            {"lost {{reason}}": lost},
        ),
        graph(
            "Skipped, by reason",
            "Sampling, rules, and what cannot be compared.",
            "reqps",
            {"skipped {{reason}}": skipped},
        ),
    ]


def _queues() -> list[Builder[Panel]]:
    def each(metric: str, combine: str = "sum") -> dict[str, str]:
        where = f"driftline_{metric}{{{REFERENCE}}}"
        return {"{{route}} / {{reference}}": f"{combine} by (route, reference) ({where})"}

    return [
        graph(
            "Pending shadows",
            "A full queue is normal with a slow reference.",
            "short",
            each("queue_depth"),
            6,
        ),
        graph("Their size", "In the relays' memory.", "bytes", each("queue_bytes"), 6),
        graph("The oldest", "How far the verdict lags.", "s", each("queue_age_seconds", "max"), 6),
        graph(
            "Store errors",
            "They cost findings, never answers.",
            "ops",
            {"errors": rate("store_errors_total")},
            6,
        ),
    ]
