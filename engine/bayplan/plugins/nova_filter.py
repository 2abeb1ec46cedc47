"""Nova's scheduler filter. List it last, so that it sees only real choices."""

from collections.abc import Iterable
from typing import Any

from nova.scheduler import filters, utils
from oslo_config import cfg
from oslo_log import log

from bayplan.client import Doc
from bayplan.model.errors import BayplanError, Busy, Unavailable
from bayplan.plugins import hints
from bayplan.plugins.connection import EngineConnection

LOG = log.getLogger(__name__)


class BayplanFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Sends planned servers to their hosts, and keeps others off held room."""

    def __init__(self) -> None:
        super().__init__()
        self._connection = EngineConnection(cfg.CONF)

    def filter_all(
        self, filter_obj_list: Iterable[Any], spec_obj: Any
    ) -> list[Any]:
        states = list(filter_obj_list)
        if utils.request_is_rebuild(spec_obj):
            return states
        given = _field(spec_obj, "scheduler_hints") or {}
        try:
            arguments = _arguments(spec_obj, given, states)
            answer = self._connection.call(
                lambda engine, context: engine.filter_hosts(
                    context, **arguments
                )
            )
            return [states[at] for at in answer["allowed"]]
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
        if hints.STRICT not in given:
            return states
        LOG.warning(
            "Server %s is under Bayplan's rules, and Bayplan did not place it",
            spec_obj.instance_uuid,
        )
        return []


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
            name: list(given[name]) for name in hints.OF_HEAT if name in given
        },
        "named": bool(destination and _field(destination, "host")),
    }


def _field(versioned: Any, name: str) -> Any:
    """Return a field or None. Reading an unset one would raise, or load it."""
    return getattr(versioned, name) if name in versioned else None
