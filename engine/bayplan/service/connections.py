"""Opens an engine's transports and database, and reads its rules file."""

import contextlib
from typing import NamedTuple

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from bayplan.conf import nova, opts
from bayplan.formats import loading, stack_record
from bayplan.messaging import event_ttl, transports
from bayplan.model.cloud import Cloud
from bayplan.model.policy import Fill, PlacementPolicy
from bayplan.model.stack_record import StackPolicy
from bayplan.openstack.prometheus import Prometheus
from bayplan.service.notifications import nova_listener
from bayplan.service.rpc import policy
from bayplan.service.rpc.admission import PREFETCH
from bayplan.store.database import Database

LOG = log.getLogger(__name__)


class Connections(NamedTuple):
    calls: oslo_messaging.Transport
    nova: oslo_messaging.Transport
    events: oslo_messaging.Transport
    database: Database


def check(conf: cfg.ConfigOpts) -> None:
    """Raise if an engine could not start. This takes no region over."""
    policy.new_enforcer(conf)
    stack_policy(conf, None)
    opts.placement_policy(conf)
    prometheus(conf)
    with contextlib.ExitStack() as undo:
        connect(conf, undo)


def connect(conf: cfg.ConfigOpts, undo: contextlib.ExitStack) -> Connections:
    """Open every connection, and register its closing with `undo`."""
    heartbeat = {"heartbeat_timeout_threshold": str(opts.heartbeat(conf))}
    calls = transports.rpc_transport(
        conf, None, rabbit_qos_prefetch_count=str(PREFETCH), **heartbeat
    )
    undo.callback(calls.cleanup)
    heard = transports.nova_transport(conf, **heartbeat)
    undo.callback(heard.cleanup)
    events = transports.event_transport(conf)
    undo.callback(events.cleanup)
    if conf.events.ttl:
        event_ttl.enforce(events, conf.events.ttl)
    database = Database(conf, conf.coordination.lease)
    undo.callback(database.close)
    database.require_current_schema()
    nova_listener.declare_queues(conf, heard)
    return Connections(calls, heard, events, database)


def prometheus(conf: cfg.ConfigOpts) -> Prometheus | None:
    return Prometheus(conf) if conf.prometheus.url else None


def placement_policy(
    conf: cfg.ConfigOpts, snapshot: Cloud | None
) -> PlacementPolicy:
    if snapshot is None:
        if not conf.planning.nova_config:
            LOG.warning(
                "[planning] nova_config is not set, so Nova is taken to "
                "schedule by its defaults. 'bayplan-status upgrade check' "
                "tells whether it does"
            )
        return opts.placement_policy(conf)
    paths = conf.planning.nova_config
    return nova.read(paths, snapshot.policy) if paths else snapshot.policy


def stack_policy(conf: cfg.ConfigOpts, snapshot: Cloud | None) -> StackPolicy:
    if snapshot and snapshot.heat != StackPolicy():
        return snapshot.heat
    path = conf.heat.rules_file
    named = (
        stack_record.read_named_rules(loading.load_file(path), path)
        if path
        else {}
    )
    return StackPolicy(
        named, conf.heat.spread_server_groups, Fill(conf.heat.fill)
    )
