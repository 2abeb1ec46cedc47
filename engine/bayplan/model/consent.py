"""The data loss and downtime in a plan, and whether a caller has agreed.

A caller's consent is a set of impact ids. It is stored with the run, so it
also limits any replanning during the run.
"""

import enum
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from bayplan.model.deployment import RunState
from bayplan.model.errors import ConsentRequired
from bayplan.model.step import Action, Step

# None means that the caller accepts any plan without confirmation.
Consent = frozenset[str] | None


class Effect(enum.StrEnum):
    """Kinds of data loss and downtime, the most severe first."""

    DELETE_VOLUME = "delete-volume"
    # Deleted while the plan can still fail, so a rollback cannot restore it.
    DELETE_EARLY = "delete-early"
    DELETE = "delete"
    # A deployment's removal that is queued behind another plan.
    DELETE_ALL = "delete-all"
    REBUILD = "rebuild"
    EVACUATE = "evacuate"
    DETACH = "detach"
    PURGE = "purge"
    RELEASE_ADDRESS = "release-address"
    DOWNTIME = "downtime"


_MESSAGES = {
    Effect.DELETE_VOLUME: "the volume is deleted, with its data",
    Effect.DELETE_EARLY: "deleted with its root disk, even if the plan fails",
    Effect.DELETE: "deleted with its root disk",
    Effect.DELETE_ALL: "whatever else it has by then is removed too",
    Effect.REBUILD: "rebuilt with an empty root disk",
    Effect.EVACUATE: "rebuilt on another host, without its local disks",
    Effect.DETACH: "deleted with its local disks; its volumes are kept",
    Effect.PURGE: "its kept addresses and root volume are deleted",
    Effect.RELEASE_ADDRESS: "its reserved address is released",
    Effect.DOWNTIME: "stopped, restarted or disconnected",
}
_OF_SERVERS = {
    Action.REBUILD: Effect.REBUILD,
    Action.EVACUATE: Effect.EVACUATE,
    Action.STOP: Effect.DOWNTIME,
    Action.RESTART: Effect.DOWNTIME,
    Action.DETACH: Effect.DOWNTIME,
}
# Consent to any listed effect implies consent to the key on that server.
_IMPLIED_BY = {
    Effect.DELETE: (Effect.DELETE_EARLY,),
    Effect.DOWNTIME: (
        Effect.DELETE_EARLY,
        Effect.DELETE,
        Effect.REBUILD,
        Effect.DETACH,
    ),
}


class Impact(NamedTuple):
    effect: Effect
    # Such as shop/db-0; for DELETE_ALL, the deployment's name.
    server: str
    # The server's or volume's UUID. None if the effect is on neither.
    uuid: str | None = None

    @property
    def id(self) -> str:
        return f"{self.effect}:{self.uuid or self.server}"

    def implied_by(self, ids: Collection[str]) -> bool:
        severer = _IMPLIED_BY.get(self.effect, ())
        return any(self._replace(effect=each).id in ids for each in severer)

    def doc(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "effect": self.effect.value,
            "server": self.server,
            "uuid": self.uuid,
            "message": _MESSAGES[self.effect],
        }


def agreed(ids: Iterable[str] | None) -> Consent:
    return None if ids is None else frozenset(ids)


def covering(consent: Consent, built: Iterable[str]) -> Consent:
    """Extend consent to deleting the servers that the run itself built."""
    return (
        None
        if consent is None
        else consent
        | {Impact(Effect.DELETE_EARLY, "", uuid).id for uuid in built}
    )


def require(
    consent: Consent,
    steps: Iterable[Step],
    plan: Callable[[], dict[str, Any]] | None = None,
    queued_removal: str | None = None,
) -> None:
    """Raise ConsentRequired unless the steps do only what was agreed to.

    `plan` writes the document to show. `queued_removal` names a deployment
    whose removal will be planned afresh, once an earlier plan has ended.
    """
    if consent is None or any(
        each.startswith(f"{Effect.DELETE_ALL}:") for each in consent
    ):
        return
    found = impacts(steps)
    if queued_removal:
        found.append(Impact(Effect.DELETE_ALL, queued_removal))
    for each in found:
        if each.id not in consent and not each.implied_by(consent):
            raise ConsentRequired(
                f"the plan would now do what nobody has agreed to "
                f"({each.server}: {_MESSAGES[each.effect]})",
                [impact.doc() for impact in found],
                plan() if plan else None,
            )


def impacts(steps: Iterable[Step]) -> list[Impact]:
    """List the steps' impacts by severity, without the implied ones."""
    found = dict.fromkeys(filter(None, map(_impact, steps)))
    ids, order = {each.id for each in found}, list(Effect)
    return sorted(
        (each for each in found if not each.implied_by(ids)),
        key=lambda each: order.index(each.effect),
    )


def _impact(step: Step) -> Impact | None:
    name, volume = step.server or "", step.member_resources.volume
    if step.action is Action.DELETE_VOLUME:
        return Impact(
            Effect.DELETE_VOLUME, name, volume.id if volume else None
        )
    if step.action in (Action.PURGE, Action.RELEASE_ADDRESS):
        return Impact(Effect(step.action.value), name)
    # With no key, it acts on a server that the plan itself is to build.
    if step.key and (effect := _on_server(step)):
        return Impact(effect, name, step.key)
    return None


def _on_server(step: Step) -> Effect | None:
    if step.action is Action.DELETE:
        if step.keeps:
            return Effect.DETACH
        return Effect.DELETE if step.final else Effect.DELETE_EARLY
    if step.action in (Action.RESIZE, Action.REVERT):
        states = {spec and spec.state for spec in (step.was, step.spec)}
        return None if states == {RunState.STOPPED} else Effect.DOWNTIME
    if step.action is Action.UPDATE and not step.reversible:
        # The server is disconnected from a network.
        return Effect.DOWNTIME
    if step.action is Action.MIGRATE and step.cold:
        return Effect.DOWNTIME
    return _OF_SERVERS.get(step.action)
