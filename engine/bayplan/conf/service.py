"""Options for regions, coordination, monitoring, the tracker and events."""

from oslo_config import cfg

from bayplan import client
from bayplan.conf.units import DAY

OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt(
            "region",
            default=client.DEFAULT_REGION,
            regex=r"^[A-Za-z0-9_.-]{1,64}$",
            help="The region that this engine serves, or that a command "
            "calls. It names the RPC topic and scopes the database's rows.",
        ),
        cfg.StrOpt(
            "regions_dir",
            help="A folder with a file NAME.conf for each region that this "
            "engine may lead. Each is read over the main files, and sets "
            "region and whatever else differs there.",
        ),
        cfg.StrOpt(
            "snapshot_file",
            help="Run over this snapshot instead of a cloud. Its policy "
            "replaces that of [planning], and a region that is new to "
            "the database starts with its holds and deployments.",
        ),
    ],
    "coordination": [
        cfg.StrOpt(
            "backend_url",
            secret=True,
            help="Where tooz keeps its locks. By default that is the MariaDB "
            "of [database], or a folder beside a SQLite file.",
        ),
        cfg.IntOpt(
            "lease",
            default=8,
            min=5,
            max=3600,
            help="Seconds of silence after which a leader that is frozen or "
            "cut off is replaced. Give every engine the same.",
        ),
        cfg.IntOpt(
            "handover_delay",
            default=30,
            min=1,
            max=365 * DAY,
            help="Seconds before a leader hands a region to an engine that "
            "leads two fewer, or that can reach the cloud while it cannot.",
        ),
    ],
    "monitoring": [
        cfg.HostAddressOpt(
            "host",
            default="127.0.0.1",
            help="The address for /metrics and /healthcheck. They ask for no "
            "credentials, and name no project or host.",
        ),
        cfg.PortOpt("port", help="Their port. If unset, they are off."),
    ],
    "tracker": [
        cfg.StrOpt(
            "transport_url",
            secret=True,
            help="Where Nova sends its notifications, if that is not "
            "[DEFAULT] transport_url.",
        ),
        cfg.StrOpt(
            "exchange", default="nova", help="Nova's control_exchange."
        ),
        cfg.ListOpt(
            "topics",
            default=["versioned_notifications", "notifications"],
            help="Nova's topics to listen to, versioned or legacy. Each "
            "legacy notification costs reads of the APIs, so where Nova "
            "sends both formats, list only the versioned topic.",
        ),
        cfg.StrOpt(
            "pool",
            default="bayplan-tracker.$region",
            help="The queue that gets our copy of each notification. Make it "
            "empty only if the topics are ours alone: the engine then reads "
            "the topics' own queues, so that they do not grow.",
        ),
        cfg.MultiStrOpt(
            "cell_database",
            default=[],
            secret=True,
            help="The URL of a read-only account on the database of one of "
            "Nova's cells; give it once for each cell but cell0. Hosts' NUMA "
            "cells and PCI devices, and their usage, are read there. A host "
            "that is in none is looked for in [topology] file.",
        ),
        cfg.IntOpt(
            "prefetch",
            default=100,
            min=1,
            max=65_535,
            help="How many notifications may wait in the engine's memory.",
        ),
        cfg.FloatOpt(
            "sync_interval",
            default=300.0,
            min=1,
            max=30 * DAY,
            help="Seconds between full reads of Nova and Placement.",
        ),
        cfg.FloatOpt(
            "service_interval",
            default=60.0,
            min=1,
            max=30 * DAY,
            help="Seconds between reads of what no notification reports: "
            "whether a host has gone down, and whether a load balancer's "
            "members still have their addresses.",
        ),
    ],
    "events": [
        cfg.ListOpt(
            "topics",
            default=["bayplan_notifications"],
            help="Where events go, on the exchange 'bayplan'. With no "
            "topic, events are only stored.",
        ),
        cfg.IntOpt(
            "ttl",
            default=DAY,
            min=0,
            max=30 * DAY,
            help="Seconds for which the broker keeps an event that no "
            "listener has taken. list_events still has it after that. With "
            "0, a queue that nothing reads grows for ever.",
        ),
    ],
}
