"""Options that shape plans and holds."""

from oslo_config import cfg

from bayplan.conf.units import DAY
from bayplan.model.policy import Fill, PlacementPolicy

_POLICY = PlacementPolicy()

OPTIONS: dict[str, list[cfg.Opt]] = {
    "planning": [
        cfg.StrOpt(
            "fill",
            default=_POLICY.fill.value,
            choices=[
                (Fill.PACK.value, "Fill hosts, to keep others empty."),
                (Fill.SPREAD.value, "Prefer the emptiest hosts."),
            ],
            help="Which hosts to prefer where the rules leave a choice.",
        ),
        cfg.FloatOpt(
            "standby_share",
            default=_POLICY.standby,
            min=0,
            max=0.99,
            help="The share of each host's CPU, memory and disk that no plan "
            "may use.",
        ),
        cfg.StrOpt(
            "spread_server_groups",
            help="A topology level, such as rack, over which the members of "
            "every anti-affinity and soft-anti-affinity server group are also "
            "spread where they can be.",
        ),
        cfg.ListOpt(
            "nova_config",
            default=[],
            help="The configuration files or directories of nova-api and "
            "nova-scheduler, or an extract of them; later ones override. The "
            "engine reads Nova's filters, PCI aliases, quota driver and the "
            "like there when it starts. Without any, it assumes Nova's "
            "defaults.",
        ),
        cfg.BoolOpt(
            "aggregate_extra_specs",
            help="Whether Nova runs AggregateInstanceExtraSpecsFilter. If "
            "set, it overrides nova_config.",
        ),
        cfg.BoolOpt(
            "tenant_isolation",
            help="Whether Nova runs AggregateMultiTenancyIsolation. If set, "
            "it overrides nova_config. Without either, it follows "
            "[aggregates] mirror.",
        ),
        cfg.BoolOpt(
            "isolated_aggregates",
            help="Nova's [scheduler] enable_isolated_aggregate_filtering. If "
            "set, it overrides nova_config.",
        ),
        cfg.BoolOpt(
            "cross_az_attach",
            help="Nova's [cinder] cross_az_attach. If set, it overrides "
            "nova_config.",
        ),
        cfg.FloatOpt(
            "time_limit",
            default=10.0,
            min=0.001,
            max=DAY,
            help="Seconds that a search may take, unless the call sets it.",
        ),
        cfg.FloatOpt(
            "max_time_limit",
            default=120.0,
            min=0.001,
            max=DAY,
            help="The longest time limit that a call may ask for.",
        ),
        cfg.IntOpt(
            "workers",
            default=2,
            min=1,
            max=256,
            help="How many solver searches may run at once. Each has a "
            "low-priority process, started on demand, and uses one core.",
        ),
    ],
    "holds": [
        cfg.IntOpt(
            "ttl",
            default=900,
            min=1,
            max=365 * DAY,
            help="Seconds that a hold lasts, unless the call sets it.",
        ),
        cfg.IntOpt(
            "max_ttl",
            default=DAY,
            min=1,
            max=365 * DAY,
            help="The longest that a call may ask a hold to last.",
        ),
        cfg.IntOpt(
            "max_wait",
            default=7 * DAY,
            min=1,
            max=365 * DAY,
            help="The longest that a request may ask to wait for room.",
        ),
    ],
    "heat": [
        cfg.StrOpt(
            "fill",
            default=Fill.SPREAD.value,
            choices=[fill.value for fill in Fill],
            help="As [planning] fill, for Heat's stacks. Stock Nova spreads "
            "them, so a template with no rules may count on that.",
        ),
        cfg.StrOpt(
            "rules_file",
            help="A YAML or JSON file of named rules that span stacks, which "
            "servers join by metadata. It is read when the engine starts.",
        ),
        cfg.StrOpt(
            "spread_server_groups",
            help="A topology level, such as rack, over which the members of "
            "stacks' anti-affinity server groups are also spread where they "
            "can be.",
        ),
    ],
    "aggregates": [
        cfg.BoolOpt(
            "mirror",
            default=False,
            help="Whether to keep each project's exclusive hosts in a Nova "
            "aggregate with tenant isolation, so that other projects stay off "
            "them while the engine is down.",
        )
    ],
    "topology": [
        cfg.DictOpt(
            "aggregate_keys",
            default={"rack": "rack", "cell": "cell"},
            help="LEVEL:KEY pairs: the key of aggregate metadata that labels "
            "hosts at each level. Zones need no entry. No server is moved "
            "out of its cell.",
        ),
        cfg.StrOpt(
            "host_pattern",
            help="A regular expression for host names, whose named groups "
            "are levels, such as (?P<rack>r[0-9]+)-.*",
        ),
        cfg.StrOpt(
            "file",
            help="A YAML or JSON file of hosts' labels, NUMA cells and PCI "
            "devices. It is read again at each sync.",
        ),
    ],
}
