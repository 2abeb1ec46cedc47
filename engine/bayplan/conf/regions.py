"""Loads and checks the configuration of each region in regions_dir."""

from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import oslo_messaging
from oslo_config import cfg

from bayplan.conf import opts
from bayplan.model.errors import InvalidInput


def command_lines(conf: cfg.ConfigOpts) -> dict[str, list[str]]:
    """Return an argv for each file, which reads it over the main files."""
    folder = Path(conf.regions_dir)
    try:
        paths = sorted(p for p in folder.iterdir() if p.suffix == ".conf")
    except OSError as error:
        raise InvalidInput(
            f"[DEFAULT] regions_dir: {folder}: {error.strerror}"
        ) from None
    if not paths:
        raise InvalidInput(f"[DEFAULT] regions_dir: {folder} has no *.conf")
    main = opts.naming_files(conf)
    return {p.name: [*main, f"--config-file={p}"] for p in paths}


def check(main: cfg.ConfigOpts, files: Mapping[str, cfg.ConfigOpts]) -> None:
    """Require one shared database, and distinct settings for the rest."""
    for name, conf in files.items():
        if conf.database.connection != main.database.connection:
            raise InvalidInput(
                f"{name}: [database] connection belongs in the main file, "
                "since regions share it"
            )
    seen: dict[tuple[str, Hashable], str] = {}
    for name, conf in files.items():
        for mistake, value in _unique_settings(conf):
            if (first := seen.setdefault((mistake, value), name)) != name:
                raise InvalidInput(f"{first} and {name} {mistake} in each")


def _unique_settings(conf: cfg.ConfigOpts) -> Iterator[tuple[str, Hashable]]:
    """Yield an error text and a value that no two regions may share."""
    yield "have one name: set [DEFAULT] region", conf.region
    if conf.snapshot_file:
        return
    nova, tracker = conf.nova, conf.tracker
    keystone = getattr(nova, "auth_url", None)
    yield (
        "would give away the same room: set [nova] auth_url or region_name",
        (keystone, nova.region_name, nova.endpoint_override),
    )
    # This registers [DEFAULT] transport_url.
    oslo_messaging.TransportURL(conf)
    broker = tracker.transport_url or conf.transport_url
    for topic in set(tracker.topics):
        yield (
            "would hear each other's servers: set [tracker] transport_url",
            (broker, tracker.exchange, topic),
        )
