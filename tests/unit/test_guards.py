"""The circuit breaker, the budget, and the rules for shadowing and for the admin port."""

import base64
import contextlib

import pytest

from backends.errors import Rejected, Unreachable
from proxy.config.settings import Settings
from proxy.relay.admission import Admission
from proxy.relay.permission import Permission
from proxy.shadow.breaker import FAILURES_TO_OPEN, Breaker
from proxy.shadow.budget import Budget
from proxy.shadow.skip import Skip


class Clock:
    now = 0

    def __call__(self):
        return self.now


def asks(breaker, error=None):
    asked = False
    with contextlib.suppress(Skip, Unreachable, Rejected), breaker.attempt():
        asked = True
        if error:
            raise error
    return asked


def test_the_breaker_opens_tries_one_shadow_ever_more_rarely_and_closes_on_a_success():
    breaker = Breaker("r", clock := Clock())
    assert all(asks(breaker, Rejected) for _ in range(2 * FAILURES_TO_OPEN))
    assert sum(asks(breaker, Unreachable) for _ in range(100)) == FAILURES_TO_OPEN
    tried = []
    for clock.now in range(100):
        tried += [clock.now for _ in range(3) if asks(breaker, Unreachable)]
    assert tried == [1, 3, 7, 15, 31, 61, 91]
    clock.now = 121
    assert asks(breaker, Skip(None))  # This one asked nothing, so the next may try.
    with breaker.attempt():
        assert not asks(breaker)
    assert asks(breaker, Unreachable)
    assert asks(breaker)


def test_a_budget_admits_a_prompt_larger_than_itself_and_then_pays_it_off():
    budget = Budget(1000, clock := Clock())
    assert budget.has_room()
    budget.charge(3000)
    clock.now = 119
    assert not budget.has_room()
    clock.now = 121
    assert budget.has_room()


@pytest.mark.parametrize(
    ("model", "headers", "reason"),
    [
        ("llama[8b]", {"x-tenant": "staff"}, None),
        ("Qwen-1", {"x-tenant": "STAFF", "x-driftline-shadow": "on"}, None),
        ("qwen-1", {"x-tenant": "staff", "x-driftline-shadow": "of"}, "opted_out"),
        ("", {"x-tenant": "staff"}, "excluded"),
        ("llama8", {"x-tenant": "staff"}, "excluded"),
        ("qwen-1", {}, "excluded"),
        ("qwen-1", {"x-tenant": "staff", "x-private": ""}, "excluded"),
        ("qwen-medical", {"x-tenant": "staff"}, "excluded"),
    ],
)
def test_a_request_is_shadowed_only_if_every_rule_and_the_client_allow_it(model, headers, reason):
    reference = {
        "spec": "http://r",
        "only": {"headers": {"X-Tenant": "staff"}},
        "never": {"models": "*-medical"},
    }
    settings = Settings(
        routes={"default": {"primary": "http://p", "references": [reference]}},
        only={"models": ["qwen-*", "llama[8b]"]},
        never={"headers": {"x-private": "*"}},
    )
    permission = Permission(settings, settings.routes["default"].references[0])
    assert permission.objection(model, [(k.encode(), v.encode()) for k, v in headers.items()]) == reason


LOOPBACK, EXPOSED = Admission(None, exposed=False), Admission("t0ken", exposed=True)
BASIC = {"authorization": "Basic " + base64.b64encode(b"anyone:t0ken").decode()}
LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}


@pytest.mark.parametrize(
    ("admission", "path", "headers", "status"),
    [
        (LOOPBACK, "/", {"host": "localhost:9464"}, None),
        (LOOPBACK, "/", {"host": "[::1]:9464", **LINK}, None),
        (LOOPBACK, "/metrics", {"host": "host.docker.internal:9464"}, None),
        (LOOPBACK, "/", {"host": "rebound.example:9464"}, 403),
        (LOOPBACK, "/metrics", {"host": "127.0.0.1.rebound.example"}, 403),
        (LOOPBACK, "/", {"host": "localhost", "origin": "null"}, 403),
        (
            LOOPBACK,
            "/",
            {"host": "localhost", "sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
            403,
        ),
        (EXPOSED, "/", {"host": "driftline.example", **BASIC}, None),
        (EXPOSED, "/", {"host": "localhost", "authorization": "Basic %%"}, 401),
        (EXPOSED, "/api/pause", {"origin": "https://other.example", **BASIC}, 403),
        (EXPOSED, "/metrics", {"host": "driftline:9464", "user-agent": "Prometheus/3.5.0"}, None),
        (EXPOSED, "/metrics", {"host": "rebound.example", "accept-language": "en"}, 401),
    ],
)
def test_promise_7_the_admin_port_is_for_the_operator_alone(admission, path, headers, status):
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    refusal = admission.refusal({"method": "GET", "raw_path": path.encode(), "headers": encoded})
    assert (refusal and refusal.status) == status
