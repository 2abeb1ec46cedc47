"""TCP and HTTP health probes."""

import http.client
import ipaddress
import socket
from collections.abc import Iterable, Sequence

from bayplan.model.deployment import HealthCheck, Probe

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_SECONDS = 5.0


def why_unhealthy(
    check: HealthCheck, addresses: Iterable[str], allowed: Sequence[Network]
) -> str | None:
    """Return None if any of the addresses passes, or else why none did.

    A tenant can give a server any address, also one of the cloud's own, so
    only those in the operator's networks are tried.
    """
    faults = []
    for address in addresses:
        if any(ipaddress.ip_address(address) in each for each in allowed):
            if (fault := _probe(check, address)) is None:
                return None
            faults.append(f"{address} {fault}")
    return "; ".join(faults) or "it has no address that Bayplan may probe"


def _probe(check: HealthCheck, address: str) -> str | None:
    assert check.port
    try:
        if check.probe is Probe.TCP:
            socket.create_connection((address, check.port), _SECONDS).close()
            return None
        # No proxy and no redirect: only the server itself is asked.
        connection = http.client.HTTPConnection(address, check.port, _SECONDS)
        try:
            connection.request("GET", check.path)
            status = connection.getresponse().status
        finally:
            connection.close()
    except OSError as error:
        return f"port {check.port}: {error.strerror or 'no answer'}"
    except http.client.HTTPException:
        return f"port {check.port}: the answer is not HTTP"
    return None if 200 <= status < 400 else f"answered HTTP {status}"
