"""Signs in with a member's trust or application credential, and ends it."""

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus

from cachetools import TTLCache
from openstack.connection import Connection
from oslo_log import log

from bayplan.model.delegation import ROLE, Delegation
from bayplan.model.errors import InvalidInput
from bayplan.openstack.api import (
    Api,
    Guard,
    Missing,
    Refused,
    SignInFailed,
    segment,
    unguarded,
)

LOG = log.getLogger(__name__)

_CACHED = 256
# Seconds for which a project is taken to have no role for Bayplan still.
_NO_ROLE_TTL = 60.0
# Keystone's answers for a credential that is wrong, deleted or disabled.
_REJECTIONS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
)
_OPERATORS = frozenset(["admin", "service"])


class Delegates:
    """`sign_in` takes `connection.connect`'s arguments after `conf`."""

    def __init__(
        self, sign_in: Callable[..., Connection], guard: Guard = unguarded
    ) -> None:
        self._sign_in, self._guard = sign_in, guard
        # Keeps each token until it expires.
        self.connection = functools.lru_cache(_CACHED)(sign_in)
        self._no_role: TTLCache[str, bool] = TTLCache(10_000, _NO_ROLE_TTL)
        self._lock = threading.Lock()

    def trustee(self) -> str | None:
        """Return the id of Bayplan's own user."""
        return self._keystone(self.connection()).user()

    def has_role(self, project: str, afresh: bool = False) -> bool:
        """Say whether Bayplan's own user can sign in to a project."""
        with self._lock:
            if afresh:
                self._no_role.pop(project, None)
            if project in self._no_role:
                return False
        try:
            self._keystone(self.connection(project)).roles()
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            # A wrong password gets the same answer, and raises here.
            self.trustee()
            with self._lock:
                self._no_role[project] = True
            return False
        return True

    def checked(self, project: str, given: Delegation) -> Delegation:
        """Sign in afresh. Raise InvalidInput unless it is a member's there."""
        keystone = self._keystone(self._sign_in(delegation=given))
        what = "trust" if given.is_trust else "application credential"
        if not accepts(keystone):
            raise InvalidInput(f"delegation: Keystone rejects the {what}")
        roles, user = set(map(str.lower, keystone.roles())), keystone.user()
        if keystone.project_id() != project:
            problem = "is for another project"
        elif ROLE not in roles:
            problem = f"lacks the role {ROLE}"
        elif too_much := roles & _OPERATORS:
            problem = f"has the role {min(too_much)}; give it only {ROLE}"
        elif given.is_trust and user != self.trustee():
            problem = "must not allow impersonation"
        elif not given.is_trust and keystone.has_access_rules():
            problem = (
                "has access rules, which limit Bayplan's calls to Nova and "
                "Cinder; give one that has none"
            )
        else:
            return given if given.is_trust else replace(given, user=user)
        raise InvalidInput(f"delegation: the {what} {problem}")

    def release(self, delegation: Delegation) -> None:
        """Delete a trust. An application credential is its owner's to end."""
        if not delegation.is_trust:
            return
        path = f"/OS-TRUST/trusts/{segment(delegation.id)}"
        try:
            self._keystone(self.connection()).send("DELETE", path)
        except Missing:
            pass
        except Refused as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            LOG.warning("A trust is left in Keystone: %s", error)

    def _keystone(self, connection: Connection) -> Api:
        return Api(connection, "identity", "Keystone", guard=self._guard)


def accepts(keystone: Api) -> bool:
    """Say whether a delegated credential gets a token."""
    try:
        keystone.roles()
    except SignInFailed as error:
        if error.status not in _REJECTIONS:
            raise
        return False
    return True
