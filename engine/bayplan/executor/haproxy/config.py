"""A balancer and its members' addresses, as HAProxy's configuration."""

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bayplan.model.balancer import Balancer, Listener, Monitor, Protocol

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_GLOBAL = (
    "log stdout format short daemon notice",
    # A new process takes every member for healthy until it has checked.
    "max-spread-checks 100ms",
    "hard-stop-after 1h",
)
_DEFAULTS = (
    "log global",
    "balance roundrobin",
    "retries 3",
    "option redispatch 1",
    "timeout connect 5s",
)
_FRONTEND = {
    Protocol.TCP: ("timeout client 1h",),
    Protocol.HTTP: (
        "timeout client 60s",
        "timeout http-request 10s",
        "timeout http-keep-alive 5s",
        # Or a reload closes idle connections just as they are used again.
        "option idle-close-on-response",
    ),
}
_BACKEND = {
    Protocol.TCP: ("timeout server 1h",),
    Protocol.HTTP: (
        "timeout server 60s",
        "timeout tunnel 1h",
        "option forwardfor",
    ),
}


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    address: str


def render(
    balancer: Balancer,
    members: Mapping[str, Sequence[Backend]],
    *,
    bind: Sequence[str] = ("0.0.0.0", "::"),
    user: str | None = "haproxy",
) -> str:
    """Write the file. `members` is by group, and may lack any of them."""
    account = [f"user {user}", f"group {user}"] if user else []
    sections = [["global", *_GLOBAL, *account], ["defaults", *_DEFAULTS]]
    for listener in sorted(balancer.listeners, key=lambda each: each.port):
        sections += [
            list(_frontend(listener, _address(at), balancer.allowed_sources))
            for at in bind
        ]
        sections.append(list(_backend(listener, balancer.monitor, members)))
    return "\n".join("\n    ".join(lines) + "\n" for lines in sections)


def listed(text: str) -> set[str]:
    """Return the members' addresses in a file that `render` wrote."""
    return set(re.findall(r"(?m)^ *server \S+ \[?([\da-f.:]+)\]?:\d+$", text))


def _frontend(
    listener: Listener, at: _Address, sources: Sequence[str]
) -> Iterator[str]:
    # One for each family: HAProxy would match an IPv4 client against ::/0,
    # and a 6to4 one against an IPv4 range.
    yield f"frontend ipv{at.version}-{listener.port}"
    only = " v6only" if at.version == 6 else ""
    yield f"bind {_endpoint(at, listener.port)}{only}"
    yield f"mode {listener.protocol}"
    yield from _FRONTEND[listener.protocol]
    if sources:
        networks = map(ipaddress.ip_network, sources)
        allowed = [each for each in networks if each.version == at.version]
        yield from (f"acl allowed src {_escape(str(n))}" for n in allowed)
        unless = " unless allowed" if allowed else ""
        yield f"tcp-request connection reject{unless}"
    yield f"default_backend members-{listener.port}"


def _backend(
    listener: Listener,
    monitor: Monitor,
    members: Mapping[str, Sequence[Backend]],
) -> Iterator[str]:
    yield f"backend members-{listener.port}"
    yield f"mode {listener.protocol}"
    yield from _BACKEND[listener.protocol]
    if monitor.path and listener.protocol is Protocol.HTTP:
        yield f"option httpchk GET {_escape(monitor.path)}"
    yield f"timeout check {monitor.timeout}s"
    yield (
        f"default-server check inter {monitor.interval}s "
        f"rise {monitor.healthy_threshold} fall {monitor.unhealthy_threshold}"
    )
    servers = {
        (_label(each.name), _address(each.address))
        for group in listener.members
        for each in members.get(group, ())
    }
    # Labels can coincide, so the address is part of the name.
    yield from sorted(
        f"server {label}:{address} {_endpoint(address, listener.member_port)}"
        for label, address in servers
    )


def _address(text: str) -> _Address:
    # Rebuilt from its bytes, since Python keeps any text after a %.
    return ipaddress.ip_address(ipaddress.ip_address(text).packed)


def _endpoint(address: _Address, port: int) -> str:
    host = f"[{address}]" if address.version == 6 else address
    return f"{host}:{port}"


def _label(name: str) -> str:
    """Keep what HAProxy allows in a name, and the end that has the index."""
    return re.sub(r"[^\w.-]", "_", name[-48:], flags=re.A)


def _escape(text: str) -> str:
    """Escape text so that HAProxy sees no quote, comment or variable in it."""
    return re.sub(
        rb"[^\w/.:?=&%-]", lambda c: rb"\x%02x" % ord(c[0]), text.encode()
    ).decode()
