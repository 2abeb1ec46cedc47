"""Options that bound load and growth."""

from oslo_config import cfg

OPTIONS: dict[str, list[cfg.Opt]] = {}
