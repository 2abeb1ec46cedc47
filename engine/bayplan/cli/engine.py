"""bayplan-engine: the daemon."""

import functools
import ipaddress
import sys
from collections.abc import Sequence

from oslo_config import cfg
from oslo_log import log

from bayplan.formats import loading, snapshot
from bayplan.model.errors import BayplanError, InvalidInput
from bayplan.openstack import connection
from bayplan.openstack.acting.job import Limits
from bayplan.openstack.acting.performer import NovaPerformer
from bayplan.openstack.acting.site import Site
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.openstack.reader import OpenStackSource
from bayplan.service import options
from bayplan.service.embedded import snapshot_tracker
from bayplan.service.engine import Engine
from bayplan.store import database
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with options.reading():
            conf = _configure(sys.argv[1:] if argv is None else argv)
            engine = _engine(conf)
    except BayplanError as error:
        print(f"bayplan-engine: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    # On a signal this ends the process. It returns only to a deposed engine.
    engine.launch()
    LOG.error("A newer engine has taken over %s: stopping", conf.region)
    engine.stop()
    return 1


def _configure(argv: Sequence[str]) -> cfg.ConfigOpts:
    conf = options.new_conf()
    database.register_options(conf)
    log.register_options(conf)
    options.parse(conf, argv)
    try:
        log.setup(conf, options.PROJECT)
    except (OSError, log.LogConfigError) as error:
        raise InvalidInput(f"cannot set up logging: {error}") from None
    return conf


def _engine(conf: cfg.ConfigOpts) -> Engine:
    if path := conf.snapshot_file:
        cloud = snapshot.read(loading.load_file(path), path)
        return Engine(conf, snapshot_tracker(cloud), cloud)
    topology = TopologyRules(
        conf.topology.aggregate_keys,
        conf.topology.host_pattern or None,
        conf.topology.file or None,
    )
    source = OpenStackSource(connection.connect(conf))
    limits = Limits(
        conf.executor.step_timeout,
        conf.executor.retry_time,
        [ipaddress.ip_network(each) for each in conf.executor.probe_networks],
    )
    sign_in = functools.partial(connection.connect, conf)
    performer = NovaPerformer(functools.partial(Site.of, sign_in), limits)
    aggregates = NovaAggregates(sign_in()) if conf.aggregates.mirror else None
    tracker = Tracker(source, topology)
    return Engine(conf, tracker, performer=performer, aggregates=aggregates)


if __name__ == "__main__":
    sys.exit(main())
