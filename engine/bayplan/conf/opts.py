"""Registers, parses and validates the options of bayplan.conf."""

import contextlib
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from oslo_config import cfg

from bayplan.conf import executor, limits, planning, security, service, sources
from bayplan.model.errors import InvalidInput
from bayplan.model.policy import Fill, PlacementPolicy

LOG = logging.getLogger(__name__)

PROJECT = "bayplan"

# How oslo.config names the file that a wrong value came from.
_LOCATION = re.compile(r"LocationInfo\(.*?, detail=(.*?)\)(?= is not valid)")

_OPTIONS = {
    group: options
    for module in (service, planning, executor, limits, security)
    for group, options in module.OPTIONS.items()
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    # openstacksdk is slow to import, and a client has no need of it.
    from bayplan.openstack import connection

    return [*_OPTIONS.items(), *connection.list_opts()]


class _Conf(sources.Conf):
    def mutate_config_files(self) -> Any:
        """Reload on SIGHUP, but survive a bad file, unlike oslo.service."""
        try:
            # oslo.config would put a wrong value to use, unchecked.
            parse(new_conf(), naming_files(self))
            with reading():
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
    with reading():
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


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turn the errors that oslo.config raises lazily into InvalidInput."""
    try:
        yield
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may have a password.
        where = str(error).partition(", ")[0]
        raise InvalidInput(f"configuration: {where}") from None
    except (cfg.Error, UnicodeError, IsADirectoryError) as error:
        plain = _LOCATION.sub(r"\1", str(error))
        raise InvalidInput(f"configuration: {plain}") from None


def placement_policy(conf: cfg.ConfigOpts) -> PlacementPolicy:
    planning = conf.planning
    return PlacementPolicy(
        fill=Fill(planning.fill),
        standby=planning.standby_share,
        aggregate_extra_specs=planning.aggregate_extra_specs,
        tenant_isolation=planning.tenant_isolation,
        isolated_aggregates=planning.isolated_aggregates,
        cross_az_attach=planning.cross_az_attach,
    )


def heartbeat(conf: cfg.ConfigOpts) -> int:
    """In seconds. RabbitMQ drops a consumer that misses two or three.

    Until it does, a frozen leader is still dealt its share of the calls.
    """
    return max(round(int(conf.coordination.lease) / 3), 2)
