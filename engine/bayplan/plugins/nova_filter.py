"""Nova's scheduler filter. List it last, so that it sees only real choices."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from nova.scheduler import filters, utils
from oslo_config import cfg
from oslo_log import log

from bayplan.client import Client, Doc
from bayplan.model.errors import BayplanError, Busy, InvalidInput, Unavailable
from bayplan.plugins import hints
from bayplan.plugins.connection import EngineConnection

LOG = log.getLogger(__name__)

# The properties of an image that decide its server's cells, pins and pages.
_OF_HARDWARE = (
    "hw_cpu_policy",
    "hw_cpu_realtime_mask",
    "hw_cpu_thread_policy",
    "hw_mem_page_size",
    "hw_numa_nodes",
    "hw_pci_numa_affinity_policy",
)
_VNIC_TYPES = {"type-PF": "direct-physical", "vdpa": "vdpa"}
# The arguments that an older engine may not know, the newest first.
_NEWER = ("server_group",), ("image_properties", "ports")
# A group's name may ask for these before the engine has told of its levels.
_USUAL_LEVELS = frozenset({"rack", "zone"})
# Nova takes any number from a tenant.
_MOST_PER_HOST = 1_000_000


class _Request:
    """What has happened so far to one of Nova's requests.

    Nova filters once for each of a multi-create's servers, and then again
    under the last one's UUID for the alternates that they all share.
    """

    def __init__(self) -> None:
        self.server: str | None = None
        self.given: list[Any] = []
        self.earlier: list[Doc] = []
        # Whether the hosts given to one server would not do for another.
        self.alone = False

    @classmethod
    def of(cls, spec: Any) -> _Request:
        """Nova neither stores nor sends an attribute that is not a field."""
        request: _Request = vars(spec).setdefault("_bayplan_request", cls())
        return request

    def turn_to(self, server: str) -> None:
        self.earlier += [
            {"server": self.server, "host": each.host, "node": each.nodename}
            for each in self.given
            if self.server in each.instances
        ]
        self.server = server


class BayplanFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Sends planned servers to their hosts, and keeps others off held room."""

    def __init__(self) -> None:
        super().__init__()
        self._connection = EngineConnection(cfg.CONF)
        self._levels = _USUAL_LEVELS

    def filter_all(
        self, filter_obj_list: Iterable[Any], spec_obj: Any
    ) -> list[Any]:
        states = list(filter_obj_list)
        if utils.request_is_rebuild(spec_obj):
            return states
        if not _field(spec_obj, "instance_group"):
            return self._allowed(states, spec_obj, _Request())
        request = _Request.of(spec_obj)
        if request.server == spec_obj.instance_uuid and request.earlier:
            return [] if request.alone else states
        if request.server != spec_obj.instance_uuid:
            request.turn_to(spec_obj.instance_uuid)
        request.given = self._allowed(states, spec_obj, request)
        return request.given

    def _allowed(
        self, states: list[Any], spec: Any, request: _Request
    ) -> list[Any]:
        given = _field(spec, "scheduler_hints") or {}
        try:
            arguments = _arguments(spec, given, states)
            if group := _server_group(spec, request):
                arguments["server_group"] = group
            answer = self._connection.call(functools.partial(_ask, arguments))
            if "levels" in answer:
                self._levels = frozenset(answer["levels"])
            if "levels" in answer or not self._needs_the_engine(spec):
                request.alone |= answer.get("alone", False)
                return [states[at] for at in _positions(answer, spec)]
        except Busy as error:
            LOG.warning("Going on without Bayplan: %s", error)
        except Unavailable:
            pass
        except Exception as error:
            # Whatever a filter raises would fail the boot.
            unexpected = not isinstance(error, BayplanError)
            LOG.warning(
                "Bayplan could not filter: %s", error, exc_info=unexpected
            )
        if hints.STRICT not in given and not self._needs_the_engine(spec):
            return states
        LOG.warning(
            "Server %s is under Bayplan's rules, and Bayplan did not place it",
            spec.instance_uuid,
        )
        return []

    def _needs_the_engine(self, spec: Any) -> bool:
        """Nova's own hard affinity keeps members together at every level."""
        group = _field(spec, "instance_group")
        if not group or _field(group, "policy") != "anti-affinity":
            return False
        _, at, level = (_field(group, "name") or "").rpartition("@")
        return bool(at) and level in self._levels


def _positions(answer: Doc, spec: Any) -> Any:
    """Follow a preference only if nothing later could need another host.

    Nova offers a boot's next server only the hosts that its first was allowed.
    The engine allows for that in `best`, but not in `preferred`.
    """
    better = answer.get("best")
    if _field(spec, "num_instances") == 1 and not _field(
        spec, "instance_group"
    ):
        better = answer.get("preferred")
    if better and _is_last():
        return better
    return answer["allowed"]


def _is_last() -> bool:
    enabled: list[str] = cfg.CONF.filter_scheduler.enabled_filters
    return enabled[-1] == "BayplanFilter"


def _ask(arguments: Doc, engine: Client, context: Doc) -> Any:
    for newer in _NEWER:
        if arguments.keys().isdisjoint(newer):
            continue
        try:
            return engine.filter_hosts(context, **arguments)
        except InvalidInput as error:
            if "unknown argument" not in str(error):
                raise
        # The engine has not been upgraded yet.
        arguments = {k: v for k, v in arguments.items() if k not in newer}
    return engine.filter_hosts(context, **arguments)


def _server_group(spec: Any, request: _Request) -> Doc | None:
    group = _field(spec, "instance_group")
    if not (group and _field(group, "uuid")):
        return None
    most = min(group.rules.get("max_server_per_host", 1), _MOST_PER_HOST)
    return {
        "id": group.uuid,
        "name": _field(group, "name") or None,
        "policy": group.policy,
        "max_per_host": most,
        "members": sorted(set(_field(group, "members") or ())),
        "hosts": sorted(set(_field(group, "hosts") or ())),
        "count": _field(spec, "num_instances"),
        "earlier": list(request.earlier),
    }


def _arguments(spec: Any, given: Doc, states: list[Any]) -> Doc:
    flavor = spec.flavor
    hosts = [state.host for state in states]
    nodes = [state.nodename for state in states]
    destination = _field(spec, "requested_destination")
    return {
        "server": spec.instance_uuid,
        "project": spec.project_id,
        "size": {
            "name": flavor.name,
            "vcpus": flavor.vcpus,
            "ram_mb": flavor.memory_mb,
            "disk_gb": flavor.root_gb,
            "ephemeral_gb": flavor.ephemeral_gb,
            "swap_mb": flavor.swap,
            "extra_specs": dict(_field(flavor, "extra_specs") or {}),
        },
        "hosts": hosts,
        "nodes": None if nodes == hosts else nodes,
        "boot_from_volume": bool(_field(spec, "is_bfv")),
        "hints": {
            name: list(given[name])
            for name in (*hints.OF_HEAT, hints.STEP)
            if name in given
        },
        "named": bool(destination and _field(destination, "host")),
        "image_properties": dict(_image_properties(_field(spec, "image"))),
        "ports": list(_ports(spec)) or None,
    }


def _image_properties(image: Any) -> Iterator[tuple[str, str]]:
    """Yield them as Glance has them. Nova has parsed some into lists."""
    if not (properties := image and _field(image, "properties")):
        return
    for key in _OF_HARDWARE:
        if (value := _field(properties, key)) is not None:
            yield key, str(value)
    for cell, cpus in enumerate(_field(properties, "hw_numa_cpus") or ()):
        yield f"hw_numa_cpus.{cell}", ",".join(map(str, sorted(cpus)))
    for cell, ram_mb in enumerate(_field(properties, "hw_numa_mem") or ()):
        yield f"hw_numa_mem.{cell}", str(ram_mb)


def _ports(spec: Any) -> Iterator[Doc]:
    """Yield what its ports need of devices and cells."""
    asked = _field(spec, "pci_requests")
    for request in (asked and _field(asked, "requests")) or ():
        # Those with an alias are the flavor's.
        if not _field(request, "alias_name"):
            tags = request.spec[0]
            kind = _VNIC_TYPES.get(tags.get("dev_type"), "direct")
            remote = tags.get("remote_managed") == "True"
            yield {
                "vnic_type": "remote-managed" if remote else kind,
                "physnet": tags.get("physical_network"),
                "numa_policy": _field(request, "numa_policy"),
                "trusted": {"True": True, "False": False}.get(
                    tags.get("trusted")
                ),
            }
    networks = _field(spec, "network_metadata")
    if networks and _field(spec, "numa_topology"):
        for physnet in sorted(_field(networks, "physnets") or ()):
            yield {"physnet": physnet}
        if _field(networks, "tunneled"):
            yield {"tunneled": True}


def _field(versioned: Any, name: str) -> Any:
    """Return a field or None. Reading an unset one would raise, or load it."""
    return getattr(versioned, name) if name in versioned else None
