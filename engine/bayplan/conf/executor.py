"""Options for what the engine does to a cloud."""

import ipaddress
from typing import Any

from oslo_config import cfg, types

from bayplan.conf.units import DAY
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS


class _Cidr(types.String):
    def __call__(self, value: Any) -> str:
        return str(ipaddress.ip_network(value))


_AUTOMATIONS = {
    "evacuate": "evacuate a host that is forced down",
    "recreate": "recreate a deployment's server that has disappeared",
    "repair": "fix a hard rule that is broken",
    "drain": "empty a host that has been disabled",
    "rebalance": "relieve a host that Prometheus shows to be busy",
}


OPTIONS: dict[str, list[cfg.Opt]] = {
    "executor": [
        cfg.IntOpt(
            "max_steps",
            default=32,
            min=1,
            max=1024,
            help="How many steps may be under way at once, over all plans. "
            "Each has a thread.",
        ),
        cfg.IntOpt(
            "step_timeout",
            default=1800,
            min=1,
            max=30 * DAY,
            help="Seconds that Nova may take for a build, resize or "
            "deletion, and that a live migration may go without progress "
            "before it is aborted.",
        ),
        cfg.IntOpt(
            "retry_time",
            default=300,
            min=0,
            max=DAY,
            help="Seconds for which a step is retried while an API times out "
            "or answers 409, 429 or 5xx.",
        ),
        cfg.ListOpt(
            "probe_networks",
            default=[],
            item_type=_Cidr(),
            help="The networks, in CIDR notation, in which the engine may "
            "send TCP and HTTP health probes. Tenants choose their servers' "
            "addresses, so list only ranges that lead to tenants' servers. "
            "With none, a plan that needs a probe is not carried out.",
        ),
    ],
    "automation": [
        *(
            option
            for name, what in _AUTOMATIONS.items()
            for option in (
                cfg.StrOpt(
                    name,
                    mutable=True,
                    default="propose",
                    choices=["off", "propose", "act"],
                    help=f"Whether to {what}. A proposal is a stored plan "
                    "and an event.",
                ),
                cfg.IntOpt(
                    f"{name}_per_hour",
                    mutable=True,
                    default=12,
                    min=1,
                    max=3600,
                    help=f"How many plans '{name}' may make in any hour.",
                ),
            )
        ),
        cfg.FloatOpt(
            "delay",
            mutable=True,
            default=10.0,
            min=0,
            max=DAY,
            help="Seconds that a finding must last before it gets a plan, so "
            "that findings that appear together are planned together.",
        ),
        cfg.IntOpt(
            "moves_per_host",
            mutable=True,
            default=DEFAULT_MOVE_OPTIONS.per_host,
            min=1,
            max=1024,
            help="How many moves of a plan may enter or leave one host at "
            "once.",
        ),
        cfg.BoolOpt(
            "allow_downtime",
            mutable=True,
            default=False,
            help="Whether a server that cannot move live may be "
            "cold-migrated, and a Nova hard-affinity group shelved.",
        ),
        cfg.IntOpt(
            "max_failed_hosts",
            mutable=True,
            default=3,
            min=1,
            help="With more hosts down than this, automations only propose.",
        ),
        cfg.FloatOpt(
            "max_failed_share",
            mutable=True,
            default=0.2,
            min=0,
            max=1,
            help="Like max_failed_hosts, as a share of all hosts. One host "
            "down never exceeds it.",
        ),
    ],
}
