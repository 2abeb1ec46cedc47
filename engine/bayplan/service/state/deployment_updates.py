"""A deployment's record after an apply or a run. None forgets it."""

import dataclasses

from bayplan.executor import identity, ledger_updates, resizes
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.ledger import MemberRecords
from bayplan.model.run import Run, RunStatus
from bayplan.model.step import Action
from bayplan.service.state.snapshot import RegionState
from bayplan.store.records import DeploymentRecord


def no_manifest(key: DeploymentKey) -> Deployment:
    """Return a stand-in, for a deployment that has only servers."""
    return Deployment(key.name, key.project, absent=True)


def with_manifest(
    before: DeploymentRecord | None,
    manifest: Deployment,
    records: MemberRecords,
    partial: bool = False,
) -> DeploymentRecord | None:
    """Record a manifest, with only the user data that is still in use.

    A `partial` request leaves vanished servers to be made again.
    """
    if manifest.absent and not dataclasses.replace(records, ports={}):
        return None
    specs = (
        *manifest.groups.values(),
        *records.applied.values(),
        *(kept.spec for kept in records.detached.values()),
    )
    used = {spec.user_data_sha256 for spec in specs}
    texts = {k: v for k, v in manifest.user_data.items() if k in used}
    return dataclasses.replace(
        before or DeploymentRecord(manifest, {}),
        deployment=dataclasses.replace(manifest, user_data=texts),
        member_records=records,
        managed=True,
        vanished=before.vanished if before and partial else {},
    )


def after_run(
    state: RegionState, run: Run, completed: bool
) -> DeploymentRecord | None:
    key, scope = run.deployment.key, run.options.scope
    entries = state.journal(run.id).entries.values()
    before = state.deployments.get(key) or DeploymentRecord(
        no_manifest(key), {}
    )
    records = ledger_updates.member_records(before.member_records, entries)
    if completed and not run.options.partial:
        # Every server is now as the manifest says.
        manifest, records = run.deployment, records.at_rest()
    else:
        texts = {**before.deployment.user_data, **run.deployment.user_data}
        kept = run.deployment if completed and scope else before.deployment
        manifest = dataclasses.replace(kept, user_data=texts)
    servers = ledger_updates.servers(before.servers, entries)
    members = identity.members(before.members, entries)
    vanished = before.vanished
    if completed:
        # A scale makes again only what its own group had lost.
        vanished = {
            k: v
            for k, v in vanished.items()
            if scope and (m := before.members.get(k)) and m.group != scope
        }
        remade = before.vanished.keys() - vanished.keys()
        applied = {k: v for k, v in records.applied.items() if k not in remade}
        records = dataclasses.replace(records, applied=applied)
        # One that was lost with no notification has been made again too.
        filled = {members.get(each) for each in servers}
        members = {
            k: m
            for k, m in members.items()
            if k in servers or k in vanished or m not in filled
        }
    elif run.status is not RunStatus.ROLLING_BACK and any(
        e.started_at and e.step.action is Action.DELETE for e in entries
    ):
        # What is missing now may be what this plan meant to delete.
        vanished = {}
    ports = {k: v for k, v in records.ports.items() if k in members}
    records = dataclasses.replace(records, ports=ports)
    if (record := with_manifest(before, manifest, records)) is None:
        return None
    adopted = before.adopted | identity.adopted(entries)
    unended = resizes.unended(before.resizes, entries)
    return dataclasses.replace(
        record,
        resizes={k: marks for k, marks in unended.items() if k in members},
        servers=servers,
        vanished=vanished,
        members=members,
        adopted=adopted.intersection(members),
    )
