"""Reads load from Prometheus, or from Aetos in front of it.

Only instant queries are used, so that Prometheus sums the window up.
"""

import math
import os
import re
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from keystoneauth1 import exceptions, loading
from oslo_config import cfg

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.fleet import Fleet
from bayplan.model.load import HostLoad, Span, Usage

SECTION = "prometheus"
# A window is sampled this often, and a series must have nearly all of them.
_SAMPLES, _LEAST_SAMPLES = 30, 27
# Exporters sample at different moments, so a host may seem a little overfull.
_SLACK = 1.25
_PORT = re.compile(r":\d+$")

# Each series' name for its host or server, and its value.
_Series = list[tuple[str, float]]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    options = [
        *loading.get_session_conf_options(),
        *loading.get_auth_common_conf_options(),
    ]
    cfg.set_defaults(options, timeout=10)
    return [(SECTION, options)]


class Prometheus:
    """Creating one checks its options, and sends nothing."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        for section, options in list_opts():
            conf.register_opts(options, section)
        self._options = conf[SECTION]
        self._url = _checked(self._options.url) + "/api/v1/query"
        if other := self._options.auth_section:
            # That section's own user may have yet to register them.
            conf.register_opts(loading.get_auth_common_conf_options(), other)
        try:
            auth = loading.load_auth_from_conf_options(conf, SECTION)
            self._session = loading.load_session_from_conf_options(
                conf, SECTION, auth=auth
            )
        except (exceptions.ClientException, cfg.Error) as fault:
            raise InvalidInput(f"[{SECTION}]: {fault}") from None
        for option in ("cafile", "certfile", "keyfile"):
            if (path := self._options[option]) and not os.access(
                path, os.R_OK
            ):
                raise InvalidInput(f"[{SECTION}] {option}: cannot read {path}")
        self.timeout: float = self._options.timeout or 0
        if not self.timeout > 0:
            raise InvalidInput(f"[{SECTION}] timeout must be above 0")

    def read(
        self, cloud: Cloud, window: int, deadline: float
    ) -> tuple[dict[str, HostLoad], dict[str, Usage]]:
        """Return the load of the hosts and servers that have good data."""

        def ask(name: str, form: str = "(%s\n) > 0") -> _Series:
            return self._query(name, form, deadline)

        # The comparison drops NaN, and the line break ends any comment.
        now = "((%s\n) >= 0)"
        past = f"{now}[{window}s:{window * 1000 // _SAMPLES}ms]"
        least = (
            f"min_over_time({past}) and {now} "
            f"and count_over_time({past}) >= {_LEAST_SAMPLES}"
        )

        def spans(name: str, join: _Join) -> dict[str, Span]:
            low = join(ask(name, least))
            high = join(ask(name, f"max_over_time({past})"))
            # Of two series for one thing, believe whichever moves less.
            return {
                key: Span(min(low[key]), max(*low[key], *high[key]))
                for key in low.keys() & high.keys()
            }

        of_hosts = _HostNames(cloud.fleet).join
        cores, ram = of_hosts(ask("host_cores")), of_hosts(ask("host_ram"))
        cpu, memory = (spans(f"host_{n}", of_hosts) for n in Usage._fields)
        hosts = {}
        for name in cores.keys() & ram.keys() & cpu.keys() & memory.keys():
            size = min(cores[name]), min(ram[name])
            if _possible(usage := Usage(cpu[name], memory[name]), size):
                hosts[name] = HostLoad(size, usage)
        cpu, memory = (spans(f"server_{n}", _grouped) for n in Usage._fields)
        servers = {}
        for key in cpu.keys() & memory.keys() & cloud.servers.keys():
            flavor = cloud.servers[key].flavor
            # QEMU's own threads and memory count too.
            size = flavor.vcpus + 1, flavor.ram_mb + 1024
            if _possible(usage := Usage(cpu[key], memory[key]), size):
                servers[key] = usage
        return hosts, servers

    def _query(self, name: str, form: str, deadline: float) -> _Series:
        option = f"{name}_query"
        body = self._get(form.replace("%s", self._options[option]), deadline)
        labels = self._options[name.partition("_")[0] + "_labels"]
        try:
            if body["status"] != "success":
                raise Unavailable(
                    f"Prometheus rejects [{SECTION}] {option}: "
                    f"{str(body['error'])[:300]!r}"
                )
            # Thanos and the like warn when some of their stores are down.
            if body.get("isPartial") or any(
                not text.startswith("PromQL ")
                for text in body.get("warnings") or ()
            ):
                raise Unavailable(f"Prometheus answered {option} only in part")
            return [
                (subject, float(each["value"][1]))
                for each in body["data"]["result"]
                if (subject := _subject(each["metric"], labels))
            ]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Unavailable(
                f"the answer to [{SECTION}] {option} is not a list of series"
            ) from None

    def _get(self, query: str, deadline: float) -> Any:
        """No error quotes another's text, which may have a secret."""
        if (left := deadline - time.monotonic()) <= 0:
            raise Unavailable("Prometheus did not answer in time")
        try:
            reply = self._session.get(
                self._url,
                params={"query": query, "timeout": f"{left:.3f}"},
                timeout=left,
                authenticated=bool(self._session.auth),
                # A redirection would take the credentials along.
                redirect=False,
                raise_exc=False,
                log=False,
            )
        except exceptions.SSLError:
            cause = f"TLS failed; see [{SECTION}] cafile"
        except exceptions.ConnectTimeout:
            cause = "it did not answer in time"
        except exceptions.ConnectionError:
            cause = "the connection failed"
        except exceptions.ClientException as error:
            cause = f"authentication failed ({type(error).__name__})"
        else:
            cause = f"HTTP {reply.status_code}"
            try:
                # With these two, Prometheus says what is wrong with a query.
                if reply.status_code in (200, 400, 422):
                    return reply.json()
            except ValueError:
                cause += ", but not JSON"
        raise Unavailable(
            f"cannot read Prometheus at [{SECTION}] url: {cause}"
        )


_Join = Callable[[_Series], Mapping[str, list[float]]]


class _HostNames:
    """Pairs names that are equal, or of which one lacks the other's domain."""

    def __init__(self, fleet: Fleet) -> None:
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._short: dict[str, set[str]] = defaultdict(set)
        # Those that Nova knows by no domain.
        self._bare: dict[str, set[str]] = defaultdict(set)
        for host in fleet.hosts:
            given = filter(None, (host.name, host.node, host.service))
            names = [name.lower() for name in given]
            for name in names:
                self._whole[name].add(host.name)
                self._short[name.partition(".")[0]].add(host.name)
                if not any(other.startswith(f"{name}.") for other in names):
                    self._bare[name].add(host.name)

    def join(self, series: _Series) -> dict[str, list[float]]:
        """Leave out a name that may be two hosts', and the reverse."""
        values = _grouped(
            (_PORT.sub("", name).strip("[]").rstrip(".").lower(), value)
            for name, value in series
        )
        names: dict[str, list[str]] = defaultdict(list)
        for name in values:
            short, dot, _ = name.partition(".")
            alike = (self._bare if dot else self._short).get(short, set())
            if len(hosts := self._whole.get(name) or alike) == 1:
                names[min(hosts)].append(name)
        return {
            host: [value for name in own for value in values[name]]
            for host, own in names.items()
            if sum("." in n and n not in self._whole for n in own) <= 1
        }


def _grouped(series: Iterable[tuple[str, float]]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = defaultdict(list)
    for name, value in series:
        found[name].append(value)
    return {n: own for n, own in found.items() if all(map(math.isfinite, own))}


def _subject(metric: Mapping[str, str], labels: Sequence[str]) -> str:
    return next((str(metric[name]) for name in labels if metric.get(name)), "")


def _possible(usage: Usage, size: tuple[float, float]) -> bool:
    """More than there is means a wrong unit, or a counter that has jumped."""
    pairs = zip(usage, size, strict=True)
    return all(span.peak <= most * _SLACK for span, most in pairs)


def _checked(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        good = parts.scheme in ("http", "https") and bool(parts.hostname)
        good = good and parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        good = False
    if not good:
        raise InvalidInput(f"[{SECTION}] url is not an http or https address")
    if "@" in parts.netloc:
        raise InvalidInput(
            f"[{SECTION}] url must not have credentials; set auth_type = "
            "http_basic, username and password"
        )
    return url.rstrip("/")
