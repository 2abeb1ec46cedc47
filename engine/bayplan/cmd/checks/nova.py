"""Checks of nova.conf."""

import dataclasses

from bayplan.cmd.checks import messaging
from bayplan.cmd.checks.installation import Installation
from bayplan.cmd.checks.messaging import Peer
from bayplan.cmd.checks.results import Findings, failure, warning
from bayplan.conf import nova as nova_conf
from bayplan.conf import opts
from bayplan.model.policy import JUDGED_FILTERS, Filter
from bayplan.openstack import queries
from bayplan.openstack.aggregates import NovaAggregates
from bayplan.service.maintenance import aggregate_sync

_FILTER = Filter.BAYPLAN
_FILTER_PATH = f"bayplan.plugins.nova_filter.{_FILTER}"
# No plan depends on whether Nova runs these.
_IMMATERIAL = frozenset(
    {
        Filter.ALL_HOSTS,
        Filter.AVAILABILITY_ZONE,
        Filter.BAYPLAN,
        Filter.COMPUTE,
        Filter.PCI,
        Filter.RETRY,
    }
)


def notifications(installation: Installation) -> Findings:
    nova, tracker = installation.nova, installation.engine.tracker
    drivers = set(nova.oslo_messaging_notifications.driver)
    if drivers.isdisjoint({"messagingv2", "messaging"}):
        # What the routing driver passes on is in a file of its own.
        yield (warning if "routing" in drivers else failure)(
            "Nova is not set to send notifications to the bus: set "
            "[oslo_messaging_notifications] driver = messagingv2"
        )
    yield from _topics(installation)
    if not nova.notifications.notify_on_state_change:
        yield warning(
            "Changes to servers' names and metadata will be seen late: set "
            "Nova's [notifications] notify_on_state_change = vm_and_task_state"
        )
    if nova.control_exchange != tracker.exchange:
        yield failure(
            f"Nova's control_exchange is {nova.control_exchange!r}, and "
            f"Bayplan's [tracker] exchange is {tracker.exchange!r}"
        )
    remedy = "Bayplan's [tracker] transport_url"
    yield from messaging.same_broker(*_peers(installation), remedy)


def _topics(installation: Installation) -> Findings:
    nova, listened = installation.nova, set(installation.engine.tracker.topics)
    form = nova.notifications.notification_format
    versioned = nova.notifications.versioned_notifications_topics
    legacy = nova.oslo_messaging_notifications.topics
    versioned = [] if form == "unversioned" else versioned
    legacy = [] if form == "versioned" else legacy
    if listened.isdisjoint(versioned + legacy):
        yield failure(
            f"Nova sends to {', '.join(versioned + legacy) or 'no topic'}, "
            f"and Bayplan's [tracker] topics are {', '.join(sorted(listened))}"
        )
    elif versioned and listened.isdisjoint(versioned):
        yield warning(
            "Bayplan hears only legacy notifications: put "
            f"{versioned[0]} in its [tracker] topics"
        )
    if not versioned:
        yield warning(
            "Nova sends no versioned notifications, and each legacy one "
            "costs reads of its API: set [notifications] notification_format "
            "to versioned or both"
        )


def queues(installation: Installation) -> Findings:
    theirs, ours = _peers(installation)
    yield from messaging.same_exchange(theirs, ours)
    # Without a pool, both declare the same queue too.
    if not installation.engine.tracker.pool:
        yield from messaging.same_setting(theirs, ours, "rabbit_quorum_queue")


def _peers(installation: Installation) -> tuple[Peer, Peer]:
    nova, engine = installation.nova, installation.engine
    url = nova.oslo_messaging_notifications.transport_url
    return (
        Peer("Nova", nova, url),
        Peer("Bayplan", engine, engine.tracker.transport_url),
    )


def scheduler_model(installation: Installation) -> Findings:
    theirs, planning = installation.scheduler, installation.engine.planning
    ours = opts.placement_policy(installation.engine)
    if not installation.reads_hardware:
        # These count only on hosts whose cells and devices are known.
        theirs = dataclasses.replace(
            theirs.with_filter(Filter.NUMA, ours.runs(Filter.NUMA)),
            pack_numa_cells=ours.pack_numa_cells,
            pci_aliases=ours.pci_aliases,
        )
    differences = [
        f"Nova {does} {name}"
        for does, names in (
            ("runs", theirs.filters - ours.filters),
            ("does not run", ours.filters - theirs.filters),
        )
        for name in sorted(names - _IMMATERIAL)
    ] + [
        f"Nova's {option} is {option.text(theirs)!r}"
        for option in nova_conf.OPTIONS
        if option.field != "filters"
        and option.text(ours) != option.text(theirs)
    ]
    if set(theirs.pci_aliases or ()) != set(ours.pci_aliases or ()):
        differences.append("Nova has other PCI aliases")
    if differences:
        overrides = [n for n in opts.OVERRIDES if planning[n] is not None]
        unset = f", and unset {', '.join(overrides)}" if overrides else ""
        yield failure(
            "Plans will be wrong, since the engine does not know that "
            f"{'; '.join(differences)}. Give [planning] nova_config Nova's "
            f"files, or a copy of these options{unset}"
        )
    if unknown := sorted(theirs.filters - JUDGED_FILTERS):
        yield warning(
            f"Bayplan cannot judge {', '.join(unknown)}, so Nova may turn a "
            "planned host down"
        )


def filter_enabled(installation: Installation) -> Findings:
    scheduler = installation.nova.filter_scheduler
    if _FILTER not in scheduler.enabled_filters:
        yield failure(
            "Nova will ignore plans and holds: put "
            f"{_FILTER} last in [filter_scheduler] enabled_filters"
        )
    elif scheduler.enabled_filters[-1] != _FILTER:
        yield failure(
            "A later filter can reject the one host that Bayplan chose: put "
            f"{_FILTER} last in [filter_scheduler] enabled_filters"
        )
    if _FILTER_PATH not in scheduler.available_filters:
        yield failure(
            f"Add the line available_filters = {_FILTER_PATH} to "
            "[filter_scheduler]"
        )
    elif set(scheduler.available_filters) == {_FILTER_PATH}:
        yield failure(
            "Nova has lost its own filters: add the line available_filters "
            "= nova.scheduler.filters.all_filters to [filter_scheduler]"
        )


def filter_link(installation: Installation) -> Findings:
    yield from messaging.plugin_link(
        "Nova", installation.nova, installation.engine
    )


def placement_results(installation: Installation) -> Findings:
    limit = installation.nova.scheduler.max_placement_results
    hosts = queries.count_hosts(installation.cloud)
    if limit < hosts:
        yield failure(
            f"Nova's filters see at most {limit} of the {hosts} hosts, so a "
            "planned host may never be offered: raise [scheduler] "
            "max_placement_results"
        )


def isolation(installation: Installation) -> Findings:
    engine = installation.engine
    if not engine.aggregates.mirror:
        yield from _leftover_aggregates(installation)
        return
    scheduler = installation.scheduler
    if not scheduler.runs(Filter.TENANTS):
        yield failure(
            "[aggregates] mirror is on, but its aggregates keep no one out: "
            f"add {Filter.TENANTS} to Nova's [filter_scheduler] "
            "enabled_filters"
        )
    if scheduler.limit_tenants_to_placement_aggregate:
        yield failure(
            "A project with exclusive hosts would be confined to them: turn "
            "off Nova's [scheduler] limit_tenants_to_placement_aggregate, or "
            "[aggregates] mirror"
        )


def _leftover_aggregates(installation: Installation) -> Findings:
    for aggregate in NovaAggregates(installation.cloud).read():
        if aggregate_sync.owns(installation.engine.region, aggregate):
            yield warning(
                f"[aggregates] mirror is off, and has left {aggregate.name} "
                "behind: empty and delete it"
            )
