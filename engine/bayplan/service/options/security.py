"""Options that guard secrets and connections."""

from oslo_config import cfg

OPTIONS: dict[str, list[cfg.Opt]] = {}
