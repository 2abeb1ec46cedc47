"""The options of bayplan.conf."""

import contextlib
import ipaddress
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from oslo_config import cfg, types

from bayplan import client
from bayplan.model.errors import InvalidInput
from bayplan.model.moves import USUAL
from bayplan.model.policy import Fill, PlacementPolicy

LOG = logging.getLogger(__name__)

PROJECT = "bayplan"

_DAY = 86_400
_POLICY = PlacementPolicy()


class _Cidr(types.String):
    def __call__(self, value: Any) -> str:
        return str(ipaddress.ip_network(value))


_AUTOMATIONS = {
    "evacuate": "evacuate a host that is forced down",
    "recreate": "make a deployment's vanished server again",
    "repair": "mend a hard rule that is broken",
    "drain": "empty a host that has been disabled",
}

_OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt(
            "region",
            default=client.DEFAULT_REGION,
            regex=r"^[A-Za-z0-9_.-]{1,64}$",
            help="The region that this engine serves, or that a command "
            "calls. It names the RPC topic and scopes the database's rows.",
        ),
        cfg.StrOpt(
            "snapshot_file",
            help="Run over this snapshot instead of a cloud. Its policy "
            "stands in for that of [planning], and a region that is new to "
            "the database starts with its holds and deployments.",
        ),
    ],
    "planning": [
        cfg.StrOpt(
            "fill",
            default=_POLICY.fill.value,
            choices=[
                (Fill.PACK.value, "Fill hosts, to keep others whole."),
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
        cfg.BoolOpt(
            "aggregate_extra_specs",
            default=_POLICY.aggregate_extra_specs,
            help="Whether Nova runs AggregateInstanceExtraSpecsFilter.",
        ),
        cfg.BoolOpt(
            "tenant_isolation",
            default=_POLICY.tenant_isolation,
            help="Whether Nova keeps aggregates with filter_tenant_id for "
            "those projects.",
        ),
        cfg.BoolOpt(
            "isolated_aggregates",
            default=_POLICY.isolated_aggregates,
            help="Whether Nova sets enable_isolated_aggregate_filtering.",
        ),
        cfg.BoolOpt(
            "cross_az_attach",
            default=_POLICY.cross_az_attach,
            help="As Nova's [cinder] cross_az_attach. If false, a persistent "
            "disk is made in its server's zone, and keeps the server there.",
        ),
        cfg.FloatOpt(
            "time_limit",
            default=10.0,
            min=0.001,
            max=_DAY,
            help="Seconds that a search may take, unless the call says.",
        ),
        cfg.FloatOpt(
            "max_time_limit",
            default=120.0,
            min=0.001,
            max=_DAY,
            help="The longest time limit that a call may ask for.",
        ),
        cfg.IntOpt(
            "workers",
            default=2,
            min=1,
            max=256,
            help="How many hard searches may run at once. Each has a process "
            "of low priority, started when first needed, and uses one core.",
        ),
    ],
    "holds": [
        cfg.IntOpt(
            "ttl",
            default=900,
            min=1,
            max=365 * _DAY,
            help="Seconds that a hold lasts, unless the call says.",
        ),
        cfg.IntOpt(
            "max_ttl",
            default=_DAY,
            min=1,
            max=365 * _DAY,
            help="The longest that a call may ask a hold to last.",
        ),
        cfg.IntOpt(
            "max_wait",
            default=7 * _DAY,
            min=1,
            max=365 * _DAY,
            help="The longest that a request may ask to wait for room.",
        ),
    ],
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
            max=30 * _DAY,
            help="Seconds that Nova may take for a build, move or deletion.",
        ),
        cfg.IntOpt(
            "retry_time",
            default=300,
            min=0,
            max=_DAY,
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
                    default="propose",
                    choices=["off", "propose", "act"],
                    help=f"Whether to {what}. A proposal is a stored plan "
                    "and an event.",
                ),
                cfg.IntOpt(
                    f"{name}_per_hour",
                    default=12,
                    min=1,
                    max=3600,
                    help=f"How many plans '{name}' may make in any hour.",
                ),
            )
        ),
        cfg.FloatOpt(
            "delay",
            default=10.0,
            min=0,
            max=_DAY,
            help="Seconds that a trouble must last before it gets a plan, so "
            "that those which come together are planned together.",
        ),
        cfg.IntOpt(
            "moves_per_host",
            default=USUAL.per_host,
            min=1,
            max=1024,
            help="How many moves of a plan may enter or leave one host at "
            "once.",
        ),
        cfg.BoolOpt(
            "allow_downtime",
            default=False,
            help="Whether a Nova hard-affinity group may be shelved, in "
            "order to move it.",
        ),
        cfg.IntOpt(
            "max_failed_hosts",
            default=3,
            min=1,
            help="With more hosts down than this, automations only propose.",
        ),
        cfg.FloatOpt(
            "max_failed_share",
            default=0.2,
            min=0,
            max=1,
            help="The same, as a share of all hosts. One host is never too "
            "many.",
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
        ),
    ],
    "topology": [
        cfg.DictOpt(
            "aggregate_keys",
            default={"rack": "rack"},
            help="LEVEL:KEY pairs: the key of aggregate metadata that labels "
            "hosts at each level. Zones need no entry.",
        ),
        cfg.StrOpt(
            "host_pattern",
            help="A regular expression for host names, whose named groups "
            "are levels, such as (?P<rack>r[0-9]+)-.*",
        ),
        cfg.StrOpt("file", help="A YAML or JSON file of each host's labels."),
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
            max=30 * _DAY,
            help="Seconds between full reads of Nova and Placement.",
        ),
        cfg.FloatOpt(
            "service_interval",
            default=60.0,
            min=1,
            max=30 * _DAY,
            help="Seconds between reads of the compute services' state. Nova "
            "sends no notification when a host falls silent.",
        ),
    ],
    "events": [
        cfg.ListOpt(
            "topics",
            default=["bayplan_notifications"],
            help="Where events go, on the exchange 'bayplan'. The queue "
            "TOPIC.info grows for ever unless something reads it. With no "
            "topic, events are only stored.",
        ),
    ],
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    # openstacksdk is slow to import, and a client has no need of it.
    from bayplan.openstack import connection

    return [*_OPTIONS.items(), *connection.list_opts()]


class _Conf(cfg.ConfigOpts):
    def mutate_config_files(self) -> Any:
        """On SIGHUP, where oslo.service would exit at a mistake in a file."""
        try:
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
    """oslo.config finds a wrong value only when it is first read."""
    try:
        yield
    except cfg.ConfigFileParseError as error:
        # The rest of the message quotes the line, which may have a password.
        where = str(error).partition(", ")[0]
        raise InvalidInput(f"configuration: {where}") from None
    except (cfg.Error, UnicodeError, IsADirectoryError) as error:
        raise InvalidInput(f"configuration: {error}") from None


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
