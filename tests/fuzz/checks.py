"""What must be true of every refusal, and of all that is accepted."""

import contextlib
import json
import time

from bayplan.formats import (
    dumping,
    loading,
    manifest,
    move_plan,
    plan,
    saved_plan,
    snapshot,
    step,
)
from bayplan.formats.html import audits, clouds
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import moves as moves_text
from bayplan.model.errors import InvalidInput
from bayplan.model.moves import MovePlan
from bayplan.planner import moves, planning, simulation
from bayplan.planner.budget import Budget

_LONGEST_MESSAGE = 2000


class Refused(Exception):
    """The input was turned away, and properly."""


@contextlib.contextmanager
def refusable():
    """Only within this may InvalidInput be raised, and it must be clear."""
    try:
        yield
    except InvalidInput as error:
        message = str(error)
        assert 0 < len(message) <= _LONGEST_MESSAGE, "not a short message"
        assert message.isprintable(), "not one printable line"
        raise Refused(message) from None


def budget():
    """Any answer will do, so a search that is cut short fails nothing."""
    return Budget(0.25, time.monotonic)


def as_json(doc):
    """Return a document as its receiver would have it."""
    return json.loads(json.dumps(doc, allow_nan=False))


def as_files(doc):
    """Yield a document as it is read back from a file of each kind."""
    for dump in dumping.as_json, dumping.as_yaml:
        yield loading.load_bytes("".join(dump(doc)).encode(), "saved")


def printable(lines):
    assert all(line.isprintable() for line in lines), "a line is not escaped"


def manifest_survives(deployment):
    for doc in as_files(manifest.write_to_apply(deployment)):
        again = manifest.read(doc, deployment.project)
        assert again == deployment, "the manifest changed on its way"
        assert again.user_data == deployment.user_data, "user data changed"


def cloud_survives(cloud):
    written = snapshot.write(cloud)
    for doc in as_files(written):
        again = snapshot.read(doc)
        assert snapshot.write(again) == written, "the snapshot changed"
        assert again.allocations == cloud.allocations, "usage changed"


def can_be_shown(answer, cloud):
    write = move_plan.write if isinstance(answer, MovePlan) else plan.write
    doc = as_json(write(answer))
    for journalled in map(step.dump, answer.steps):
        again = step.dump(step.load(as_json(journalled)))
        assert again == journalled, "a step changed in the journal"
    printable(moves_text.any_plan(doc))
    plan_page.write(doc, cloud).encode("ascii")
    if answer.deployment:
        printable(moves_text.any_plan(plan.for_tenant(doc)))
    return doc


def can_be_planned(cloud, deployment):
    with refusable():
        answer = planning.plan(cloud, deployment, budget())
    doc = can_be_shown(answer, cloud)
    if answer.fits:
        again = saved_plan.read(doc)
        assert again.servers == answer.servers, "the saved plan changed"
        cloud_survives(simulation.of(cloud, deployment, answer))


def can_be_looked_after(cloud):
    clouds.write(cloud).encode("ascii")
    audit = as_json(move_plan.write_audit(moves.audit(cloud, budget())))
    printable(moves_text.audit(audit))
    audits.write(audit, cloud).encode("ascii")
    can_be_shown(moves.repair(cloud, budget()), cloud)
    for host in cloud.fleet.hosts[:1]:
        can_be_shown(moves.drain(cloud, [host.name], budget()), cloud)
