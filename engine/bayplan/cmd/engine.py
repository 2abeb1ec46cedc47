"""bayplan-engine: the daemon."""

import functools
import ipaddress
import sys
from collections.abc import Sequence

from oslo_config import cfg
from oslo_log import log

from bayplan.conf import opts, regions, sources
from bayplan.executor.driver_api import Interrupted
from bayplan.formats import loading, snapshot
from bayplan.model.errors import BayplanError, InvalidInput, Unavailable
from bayplan.openstack import connection, queries
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.openstack.cells.database import CellDatabases
from bayplan.openstack.delegates import Delegates
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.openstack.driver.job import StepLimits
from bayplan.openstack.reader import OpenStackSource
from bayplan.openstack.stacks import HeatStacks
from bayplan.service import logs
from bayplan.service.daemon import Daemon, EngineFactory, RegionConfig
from bayplan.service.embedded import snapshot_tracker
from bayplan.service.engine import Engine
from bayplan.service.rpc.methods import Observer
from bayplan.store import database
from bayplan.tracker.topology import Labeller, TopologyRules
from bayplan.tracker.tracker import Tracker


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with sources.reading():
            conf = _read(sys.argv[1:] if argv is None else argv)
            logs.set_up(conf)
            daemon = Daemon(conf, _regions(conf))
    except BayplanError as error:
        print(f"bayplan-engine: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    daemon.launch()
    return 0


def _read(argv: Sequence[str]) -> cfg.ConfigOpts:
    conf = opts.new_conf()
    database.register_options(conf)
    log.register_options(conf)
    opts.parse(conf, argv)
    return conf


def _regions(main: cfg.ConfigOpts) -> list[RegionConfig]:
    if not main.regions_dir:
        return [_region(main)]
    found = {}
    for name, argv in regions.command_lines(main).items():
        try:
            with sources.reading():
                conf = _read(argv)
                found[name] = _region(conf)
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None
    regions.check(main, {name: each.conf for name, each in found.items()})
    return list(found.values())


def _region(conf: cfg.ConfigOpts) -> RegionConfig:
    """Check the options now, and not when a standby takes over."""
    if conf.snapshot_file:
        return RegionConfig(conf, _over_snapshot(conf), lambda: None)
    probe = functools.partial(queries.check_access, connection.connect(conf))
    return RegionConfig(conf, _over_cloud(conf), probe)


def _over_snapshot(conf: cfg.ConfigOpts) -> EngineFactory:
    path = conf.snapshot_file
    cloud = snapshot.read(loading.load_file(path), path)

    def build(follows: int, observe: Observer) -> Engine:
        tracker = snapshot_tracker(cloud)
        return Engine(conf, tracker, cloud, follows=follows, observe=observe)

    return build


def _over_cloud(conf: cfg.ConfigOpts) -> EngineFactory:
    topology = TopologyRules(
        conf.topology.aggregate_keys,
        conf.topology.host_pattern or None,
        conf.topology.file or None,
    )
    Labeller(topology)  # only to have it refuse a wrong pattern or file
    CellDatabases(conf.tracker.cell_database)  # likewise, a wrong URL
    sign_in = functools.partial(connection.connect, conf)
    limits = StepLimits(
        conf.executor.step_timeout,
        conf.executor.retry_time,
        [ipaddress.ip_network(each) for each in conf.executor.probe_networks],
    )

    def build(follows: int, observe: Observer) -> Engine:
        # The epoch cannot fence Nova, so it is read before every change.
        def guard() -> None:
            engine.store.check_epoch()

        def guard_step() -> None:
            try:
                guard()
            except Unavailable as error:
                # The driver must not retry this as an error of Nova's.
                raise Interrupted from error

        delegates = Delegates(sign_in, guard)
        clients_of = functools.partial(
            ProjectClients.of, delegates.connection, guard=guard_step
        )
        engine = Engine(
            conf,
            Tracker(
                OpenStackSource(sign_in(), sign_in),
                topology,
                cells=CellDatabases(conf.tracker.cell_database),
            ),
            driver=OpenStackDriver(clients_of, limits, delegates, guard_step),
            delegates=delegates,
            aggregates=NovaAggregates(sign_in(), guard)
            if conf.aggregates.mirror
            else None,
            follows=follows,
            observe=observe,
            heat=HeatStacks(sign_in()),
        )
        return engine

    return build


if __name__ == "__main__":
    sys.exit(main())
