"""Options for balancing by measured load."""

import dataclasses

from oslo_config import cfg

from bayplan.conf.units import DAY
from bayplan.model.load import LoadPolicy

_DEFAULT = LoadPolicy()
_QUERIES = {
    "host_cores": (
        "how many logical CPUs each host has",
        'count without (cpu, mode) (node_cpu_seconds_total{mode="idle"})',
    ),
    "host_cpu": (
        "how many CPUs' worth of time each host is using",
        "sum without (cpu) (clamp_min(1 - sum without (mode) "
        '(rate(node_cpu_seconds_total{mode=~"idle|iowait"}[5m])), 0))',
    ),
    "host_ram": (
        "the MiB of memory that each host has",
        "node_memory_MemTotal_bytes / 1048576",
    ),
    "host_memory": (
        "the MiB of memory that each host is using",
        "(node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes - "
        "(node_memory_HugePages_Free * node_memory_Hugepagesize_bytes or "
        "0 * node_memory_MemTotal_bytes)) / 1048576",
    ),
    "server_cpu": (
        "how many CPUs' worth of time each server is using",
        "rate(ceilometer_cpu[15m]) / 1e9",
    ),
    "server_memory": (
        "the MiB of memory that each server is using",
        "ceilometer_memory_usage",
    ),
}

OPTIONS: dict[str, list[cfg.Opt]] = {
    "prometheus": [
        cfg.StrOpt(
            "url",
            # It is refused if it has a password, but only after it is read.
            secret=True,
            help="The address of Prometheus or Aetos, without /api/v1. If it "
            "is not set, nothing is balanced by real load.",
        ),
        cfg.ListOpt(
            "host_labels",
            default=["fqdn", "instance"],
            help="The labels that may name a series' host, with or without "
            "its domain or a port. The first that a series has is used.",
        ),
        cfg.ListOpt(
            "server_labels",
            default=["resource"],
            help="The labels that may have the UUID of a series' server. The "
            "first that a series has is used.",
        ),
        *(
            cfg.StrOpt(
                f"{name}_query", default=query, help=f"PromQL for {what}."
            )
            for name, (what, query) in _QUERIES.items()
        ),
    ],
    "load": [
        *(
            cfg.FloatOpt(
                f"{name.lower()}_threshold",
                mutable=True,
                default=default,
                min=0.01,
                max=1,
                help=f"A host is busy if it uses more than this share of its "
                f"{name} throughout the window. No move takes a host above "
                "it.",
            )
            for name, default in zip(
                ("CPU", "memory"), _DEFAULT.thresholds, strict=True
            )
        ),
        cfg.FloatOpt(
            "least_gain",
            mutable=True,
            default=_DEFAULT.least_gain,
            min=0.001,
            max=1,
            help="The share of a busy host that moves must take off it, and "
            "by which their targets must stay less busy than it was.",
        ),
        cfg.IntOpt(
            "window",
            mutable=True,
            default=_DEFAULT.window,
            min=30,
            max=7 * DAY,
            help="Seconds for which load must last. Both hosts of a move are "
            "left out for as long afterwards.",
        ),
        cfg.IntOpt(
            "cooldown",
            mutable=True,
            default=_DEFAULT.cooldown,
            min=0,
            max=30 * DAY,
            help="Seconds after any move of a server before it may be moved "
            "for its load.",
        ),
        cfg.IntOpt(
            "interval",
            mutable=True,
            default=300,
            min=1,
            max=DAY,
            help="Seconds between checks by the automation 'rebalance'.",
        ),
        cfg.IntOpt(
            "max_moves",
            mutable=True,
            default=10,
            min=1,
            max=1000,
            help="How many moves a plan of that automation may have.",
        ),
    ],
}


def policy(conf: cfg.ConfigOpts) -> LoadPolicy:
    names = (each.name for each in dataclasses.fields(LoadPolicy))
    return LoadPolicy(**{name: conf.load[name] for name in names})
