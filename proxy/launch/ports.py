"""Taking ports."""

import ipaddress
import socket

from yarl import URL

from proxy.errors import StartError

LOOPBACK = "127.0.0.1"
BACKLOG = 4096


def bind(host: str, port: int, setting: str) -> socket.socket:
    """A socket that holds the port and refuses connections until it is told to listen."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found)  # IPv4 first, for a name that has both.
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "not a host name"
        raise StartError(f"{setting}: cannot listen on {host}:{port}: {cause}") from error
    return bound


def listen(host: str, port: int, setting: str) -> socket.socket:
    bound = bind(host, port, setting)
    bound.listen(BACKLOG)
    return bound


def free_port(preferred: int = 0) -> int:
    try:
        with bind(LOOPBACK, preferred, "port") as bound:
            return int(bound.getsockname()[1])
    except StartError:
        if not preferred:
            raise
        return free_port()


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return str(URL.build(scheme="http", host=host, port=port))


def is_loopback(bound: socket.socket) -> bool:
    return ipaddress.ip_address(bound.getsockname()[0]).is_loopback
