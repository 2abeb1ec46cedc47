"""Calls the cloud with the member role only, through a Keystone trust."""

import contextlib
import dataclasses
import datetime
from collections.abc import Iterator

from bayplan.executor.driver_api import StepFailed
from bayplan.model.delegation import ROLE
from bayplan.model.errors import Unavailable
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job

_TRUSTS = "/OS-TRUST/trusts"
# Keystone's clock may be ahead of ours.
_MARGIN = datetime.timedelta(minutes=10)


def require_role(clients: ProjectClients) -> None:
    if clients.lacks_role:
        return
    if ROLE not in map(str.lower, clients.keystone.roles()):
        raise StepFailed(
            "a tenant's image is used with a member's rights, so an admin "
            f"must give Bayplan's user the role {ROLE} in the project"
        )


@contextlib.contextmanager
def as_member(job: Job) -> Iterator[Job]:
    """Yield a job that calls Nova and Cinder with only the member role.

    They pass the token on, so wait for their work inside the block. After an
    error that work may go on, and the trust is left to expire.
    """
    if job.clients.lacks_role:
        yield dataclasses.replace(job, clients=job.clients.in_project())
        return
    clients, user = job.clients, job.clients.keystone.user()
    lifetime = datetime.timedelta(seconds=job.limits.step_timeout) + _MARGIN
    expiry = datetime.datetime.now(datetime.UTC) + lifetime
    asked = {
        "trustor_user_id": user,
        "trustee_user_id": user,
        "project_id": clients.project,
        "roles": [{"name": ROLE}],
        "impersonation": False,
        "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    trust = clients.keystone.send("POST", _TRUSTS, {"trust": asked})["trust"]
    limited = dataclasses.replace(
        clients,
        nova=clients.nova.through(trust["id"]),
        cinder=clients.cinder.through(trust["id"]),
    )
    yield dataclasses.replace(job, clients=limited)
    with contextlib.suppress(Unavailable):
        clients.keystone.send("DELETE", f"{_TRUSTS}/{trust['id']}")
