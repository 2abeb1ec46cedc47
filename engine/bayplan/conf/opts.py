"""Registers, parses and validates the options of bayplan.conf."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from bayplan.conf import (
    api,
    balancing,
    executor,
    limits,
    nova,
    planning,
    security,
    service,
    sources,
)
from bayplan.model.errors import InvalidInput
from bayplan.model.policy import SWITCHES, Fill, Filter, PlacementPolicy

LOG = logging.getLogger(__name__)

PROJECT = "bayplan"
# The options of [planning] that, if set, win over Nova's files.
OVERRIDES = (*SWITCHES, "isolated_aggregates", "cross_az_attach")

_OPTIONS = {
    group: options
    for module in (
        service,
        planning,
        executor,
        balancing,
        limits,
        security,
        api,
    )
    for group, options in module.OPTIONS.items()
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    # openstacksdk is slow to import, and a client has no need of it.
    from bayplan.openstack import connection, prometheus

    return [
        *_OPTIONS.items(),
        *connection.list_opts(),
        *prometheus.list_opts(),
    ]


class _Conf(sources.Conf):
    def mutate_config_files(self) -> Any:
        """Reload on SIGHUP, but survive a bad file, unlike oslo.service."""
        try:
            # oslo.config would put a wrong value to use, unchecked.
            parse(new_conf(), naming_files(self))
            with sources.reading():
                return super().mutate_config_files()
        except InvalidInput as error:
            LOG.error("Keeping the options as they were: %s", error)
            return {}


def new_conf() -> cfg.ConfigOpts:
    conf = _Conf()
    for group, options in _OPTIONS.items():
        conf.register_opts(options, None if group == "DEFAULT" else group)
    return conf


def load(
    config_files: Sequence[str] = (), config_dirs: Sequence[str] = ()
) -> cfg.ConfigOpts:
    conf = new_conf()
    argv = [f"--config-file={path}" for path in config_files]
    parse(conf, argv + [f"--config-dir={path}" for path in config_dirs])
    return conf


def naming_files(conf: cfg.ConfigOpts) -> list[str]:
    """Return a command line that reads the same files again."""
    files = [f"--config-file={path}" for path in conf.config_file]
    return files + [f"--config-dir={path}" for path in conf.config_dirs]


def parse(conf: cfg.ConfigOpts, argv: Sequence[str]) -> None:
    """Read the command line and the files, and check our options."""
    with sources.reading():
        conf(list(argv), project=PROJECT)
        for group, options in _OPTIONS.items():
            section = conf if group == "DEFAULT" else conf[group]
            for option in options:
                value = section.get(option.dest)
                if isinstance(value, float) and math.isnan(value):
                    raise InvalidInput(f"[{group}] {option.dest} is no number")
    if not any(conf.tracker.topics):
        raise InvalidInput("[tracker] topics must name a topic")
    for group, name in (("planning", "time_limit"), ("holds", "ttl")):
        if not conf[group][name] <= conf[group][f"max_{name}"]:
            raise InvalidInput(f"[{group}] {name} is above max_{name}")


def placement_policy(conf: cfg.ConfigOpts) -> PlacementPolicy:
    """Raises InvalidInput if Nova's files are named and cannot be read."""
    options = conf.planning
    policy = PlacementPolicy(
        Fill(options.fill),
        options.standby_share,
        spread_server_groups=options.spread_server_groups or "",
    )
    if options.nova_config:
        policy = nova.read(options.nova_config, policy)
    elif conf.aggregates.mirror:
        # The mirror is of no use without it.
        policy = policy.with_filter(Filter.TENANTS, True)
    for name in OVERRIDES:
        if (value := options[name]) is None:
            continue
        if name in SWITCHES:
            policy = policy.with_filter(SWITCHES[name], value)
        else:
            policy = dataclasses.replace(policy, **{name: value})
    return policy


def heartbeat(conf: cfg.ConfigOpts) -> int:
    """In seconds. RabbitMQ drops a consumer that misses two or three.

    Until it does, a frozen leader is still dealt its share of the calls.
    """
    return max(round(int(conf.coordination.lease) / 3), 2)
