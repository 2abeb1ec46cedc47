"""The checks' inputs: Bayplan's, Nova's and Heat's options, and the cloud."""

import functools
import os
from collections.abc import Mapping, Sequence

from openstack.connection import Connection
from oslo_config import cfg
from oslo_messaging import opts as messaging

from bayplan import client
from bayplan.conf import nova, sources
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.policy import PlacementPolicy
from bayplan.openstack import connection
from bayplan.tracker import topology_file

_Sections = Mapping[str | None, Sequence[cfg.Opt]]

# Nova and Heat need not be installed here, so their defaults are repeated.
_NOVA: _Sections = {
    "notifications": [
        cfg.StrOpt(
            "notification_format",
            default="unversioned",
            choices=["both", "versioned", "unversioned"],
        ),
        cfg.StrOpt("notify_on_state_change"),
        cfg.ListOpt(
            "versioned_notifications_topics",
            default=["versioned_notifications"],
        ),
    ],
    "scheduler": [
        cfg.IntOpt("max_placement_results", default=1000, min=1),
    ],
    "filter_scheduler": [
        cfg.MultiStrOpt(
            "available_filters", default=["nova.scheduler.filters.all_filters"]
        ),
        # No check asks about a filter that Nova enables by default.
        cfg.ListOpt("enabled_filters", default=[]),
    ],
}
_HEAT: _Sections = {
    None: [
        cfg.BoolOpt("convergence_engine", default=True),
        cfg.BoolOpt("stack_scheduler_hints", default=False),
        cfg.ListOpt(
            "plugin_dirs",
            default=[
                "/usr/lib64/heat",
                "/usr/lib/heat",
                "/usr/local/lib/heat",
                "/usr/local/lib64/heat",
            ],
        ),
    ]
}
_PLUGIN = [
    cfg.StrOpt("region", default=client.DEFAULT_REGION),
    cfg.StrOpt("transport_url", secret=True),
]


class Installation:
    """Each part is read when first needed, and raises if it cannot be."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        nova_paths: Sequence[str],
        heat_paths: Sequence[str],
    ) -> None:
        self.engine = conf
        self._nova_paths = nova_paths
        self._heat_paths = heat_paths
        _register_messaging(conf)

    @functools.cached_property
    def nova(self) -> cfg.ConfigOpts:
        return _load("nova", self._nova_files, _NOVA)

    @functools.cached_property
    def scheduler(self) -> PlacementPolicy:
        """Nova's own options, whatever the engine takes them to be."""
        return nova.read(self._nova_files, PlacementPolicy())

    @property
    def _nova_files(self) -> Sequence[str]:
        return _files("nova", "nova-scheduler", self._nova_paths)

    @functools.cached_property
    def reads_hardware(self) -> bool:
        """Whether the engine has a source of hosts' cells and devices."""
        described = topology_file.read(self.engine.topology.file).layouts
        return bool(described or any(self.engine.tracker.cell_database))

    @functools.cached_property
    def heat(self) -> cfg.ConfigOpts:
        return _load(
            "heat", _files("heat", "heat-engine", self._heat_paths), _HEAT
        )

    @functools.cached_property
    def cloud(self) -> Connection:
        if self.engine.snapshot_file:
            raise Unavailable("the engine runs over a snapshot, not a cloud")
        return connection.connect(self.engine)


def _files(project: str, program: str, given: Sequence[str]) -> Sequence[str]:
    paths = given or [
        *cfg.find_config_files(project, program),
        *cfg.find_config_dirs(project, program),
    ]
    if not paths:
        raise Unavailable(
            f"there is no /etc/{project}/{project}.conf; "
            f"give --{project}-config"
        )
    for path in map(os.path.expanduser, paths):
        if not os.access(path, os.R_OK):
            state = "cannot be read" if os.path.exists(path) else "is absent"
            raise Unavailable(f"{path} {state}")
    return paths


def _load(
    project: str, paths: Sequence[str], sections: _Sections
) -> cfg.ConfigOpts:
    conf = cfg.ConfigOpts()
    _register_messaging(conf)
    conf.set_default("control_exchange", project)
    for section, known in {**sections, "bayplan": _PLUGIN}.items():
        conf.register_opts(known, section)
    try:
        with sources.reading():
            sources.parse_files(conf, paths)
    except InvalidInput as error:
        raise InvalidInput(f"{project.title()}'s {error}") from None
    return conf


def _register_messaging(conf: cfg.ConfigOpts) -> None:
    for section, known in messaging.list_opts():
        conf.register_opts(known, section)
