"""Turns a step into a task for the driver, with Nova's own names and ids."""

from bayplan.executor import campaign_journal, handover
from bayplan.executor.driver_api import StepContext, StepFailed, Task
from bayplan.model.delegation import Delegation
from bayplan.model.fleet import ZONE
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Move
from bayplan.model.policy import Filter
from bayplan.model.run import JournalEntry, Run, StepStatus
from bayplan.model.step import Action
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state.snapshot import RegionState


def of(
    state: RegionState,
    planner: PlanningManager,
    run: Run,
    entry: JournalEntry,
    context: StepContext,
    delegation: Delegation | None = None,
) -> Task:
    step, project = entry.step, run.deployment.project
    cloud = planner.cloud(project, state)
    service = node = step.host
    zone = None
    if step.host in cloud.fleet:
        host = cloud.fleet[step.host or ""]
        service, node = host.service or host.name, host.node or host.name
        if cloud.policy.default_schedule_zone:
            zone = host.domain(ZONE)
    slot = step.takes
    shares = slot and cloud.needs_sharing(
        slot.host, slot.resources, slot.guest
    )
    # Without the filter, only a new server can be left to Nova's choice.
    unnamed = shares and (
        step.action is Action.CREATE or cloud.policy.runs(Filter.BAYPLAN)
    )
    if unnamed and step.spec and step.spec.zones:
        zone = cloud.fleet[step.host or ""].domain(ZONE)
    flavor = cloud.flavor(step.spec.flavor) if step.spec else None
    name = step.spec.server_group if step.spec else None
    groups = cloud.server_groups_called(name, project) if name else []
    if name and len(groups) != 1 and step.action is Action.CREATE:
        raise StepFailed(f"there is no one server group {name!r}")
    resizes = state.own_resizes(run.deployment.key)
    deletes = step.action is Action.CONFIRM and any(
        (each.step.action, each.step.key) == (Action.DELETE, entry.server)
        for each in state.journal(run.id).having(StepStatus.PENDING)
    )
    campaign = run.move_request and run.move_request.campaign
    returns = (
        campaign
        and step.action is Action.ENABLE
        and step.host in campaign_journal.hosts(state.journal(run.id)).begun
    )
    sharing = (
        campaign
        and step.action is Action.ENABLE
        and any(
            (cloud.fleet[name].service or name) == service
            for name in campaign_journal.in_hand(state.journal(run.id))
            if name in cloud.fleet
        )
    )
    return Task(
        stays_disabled=bool(sharing),
        in_campaign=bool(campaign),
        returns_within=campaign.return_timeout
        if campaign and returns
        else None,
        step=step,
        mark=f"{run.id}.{step.id}",
        # An admin moves any server, with no role in its project.
        project=NO_PROJECT if isinstance(step, Move) else project,
        user=run.user,
        request_id=run.request_id,
        server=entry.server,
        service=service,
        node=node,
        flavor_id=(flavor.id or flavor.name) if flavor else None,
        server_group_id=groups[0].id if groups else None,
        force=run.options.force,
        withheld=run.options.withheld,
        context=context,
        handover=handover.of(cloud, run, state.journal(run.id), entry),
        members=state.members(run.deployment.key),
        records=state.ledger.member_records(run.deployment.key),
        resizes=resizes.get(entry.server or "", ()),
        deletes=deletes,
        zone=zone,
        names_host=not unnamed,
        steered=cloud.policy.runs(Filter.BAYPLAN),
        delegation=delegation,
        counts_servers=cloud.policy.counts_servers,
        undoes=f"{run.id}.{entry.undoes}" if entry.undoes else None,
    )
