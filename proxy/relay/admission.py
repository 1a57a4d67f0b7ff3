"""Who may use the admin port. Above all, not another web page by way of the operator's browser."""

import base64
import binascii
import hmac
import ipaddress
from dataclasses import dataclass

from yarl import URL

from proxy.relay.asgi import Scope, header

# No public name server answers for these, so no page from elsewhere can have such a name.
_LOCAL_SUFFIXES = (".localhost", ".internal")


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    message: str


NO_TOKEN = Refusal(
    401,
    "admin_token_required",
    "send the token in DRIFTLINE_ADMIN_TOKEN as `Authorization: Bearer ...`, or in a browser as the password",
)
OTHER_PAGE = Refusal(403, "cross_site_request", "another web page may not use the admin port")
OTHER_HOST = Refusal(
    403, "unknown_host", "use localhost or an IP address, or set DRIFTLINE_ADMIN_TOKEN and send that"
)


@dataclass(frozen=True)
class Admission:
    token: str | None
    exposed: bool
    """The port is not on loopback."""

    def refusal(self, scope: Scope) -> Refusal | None:
        if _is_from_another_page(scope):
            return OTHER_PAGE
        if self._has_token(scope):
            return None
        # A page can have its own name resolve to this address, and so pass for the same origin.
        named_locally = _is_local_name(header(scope, b"host"))
        if scope["raw_path"] == b"/metrics":
            scraped = (self.exposed or self.token) and not _is_browser(scope)
            return None if named_locally or scraped else NO_TOKEN if self.token else OTHER_HOST
        if self.exposed or self.token:
            return NO_TOKEN
        return None if named_locally else OTHER_HOST

    def _has_token(self, scope: Scope) -> bool:
        scheme, _, given = header(scope, b"authorization").partition(b" ")
        if scheme.lower() == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                return False
        elif scheme.lower() != b"bearer":
            return False
        return bool(self.token) and hmac.compare_digest(given, (self.token or "").encode())


def _is_from_another_page(scope: Scope) -> bool:
    """Our own pages only follow links, which carry no Origin. A link from elsewhere is fine too."""
    foreign = header(scope, b"sec-fetch-site") not in (b"", b"none", b"same-origin")
    followed = scope["method"] == "GET" and header(scope, b"sec-fetch-dest") == b"document"
    return bool(header(scope, b"origin")) or (foreign and not followed)


def _is_browser(scope: Scope) -> bool:
    return bool(header(scope, b"accept-language")) or header(scope, b"user-agent").startswith(b"Mozilla")


def _is_local_name(host: bytes) -> bool:
    try:
        name = URL(f"http://{host.decode() or 'localhost'}").host or ""
        return name == "localhost" or name.endswith(_LOCAL_SUFFIXES) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
