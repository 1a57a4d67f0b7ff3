"""A small script that shows a difference to someone who has no Driftline."""

import pprint

import jinja2

from backends.engines.transformers import Transformers
from backends.spec import Child
from proxy.offline.asking import Asker
from proxy.offline.explain.conclusion import Conclusion
from proxy.offline.explain.inquiry import Inquiry
from proxy.offline.pairing import Pairing

# Where the reader is to start an engine that Driftline had started itself.
USUAL_URL = "http://127.0.0.1:8000"
_LEFT_OUT = ("model", "user", "metadata", "logprobs", "top_logprobs", "return_token_ids")


def script(inquiry: Inquiry, conclusion: Conclusion, pairing: Pairing) -> str:
    """It names the variables that hold keys, and holds no key."""
    # Only a sampler's fault needs chance left in.
    result = inquiry.as_sent if "sampling" in conclusion.causes else inquiry.greedy or inquiry.as_sent
    sent = result.finding.request if result and result.finding else inquiry.request.body
    route, reference = pairing.pipeline.route, pairing.second
    plain = reference.side.backend.dialect is Transformers.dialect and not reference.served.base
    weights = reference.served.root if plain else None
    pinned = (
        {"chat_template": pairing.files.templates["default"].source}
        if route.chat_template and pairing.files
        else {}
    )
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), trim_blocks=True)
    environment.filters["literal"] = lambda value: pprint.pformat(value, width=100, sort_dicts=False)
    return environment.get_template("repro.py.jinja").render(
        found=conclusion.sentences,
        request={name: value for name, value in sent.items() if name not in _LEFT_OUT},
        primary=_server(pairing.primary),
        reference=_server(reference),
        weights=weights,
        revision=route.revision,
        template=route.chat_template_kwargs | sent.get("chat_template_kwargs", {}) | pinned,
    )


def _server(asker: Asker) -> dict[str, str | None]:
    side, model = asker.side, asker.side.backend.address(asker.served)
    target = side.settings.target
    started_as = {"started_as": side.settings.spec} if isinstance(target, Child) else {}
    url = USUAL_URL if isinstance(target, Child) else target.url
    return {"url": url, "model": model, "key_variable": side.settings.key_env, **started_as}
