"""Each deployment's trust or application credential, always encrypted."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager

import sqlalchemy as sa

from bayplan.model.delegation import Delegation
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import InvalidInput
from bayplan.store import documents, encryption
from bayplan.store.database import Database
from bayplan.store.tables import delegations


class DelegationStore:
    def __init__(
        self,
        database: Database,
        region: str,
        fenced: Callable[[], AbstractContextManager[sa.Connection]],
    ) -> None:
        self._database, self._region, self._fenced = database, region, fenced

    def require_encryption(self) -> None:
        if not self._database.encrypts:
            raise InvalidInput(
                "Bayplan has no role in the project, and may keep a member's "
                f"credential only encrypted: an admin must set "
                f"{encryption.OPTION}"
            )

    def load(self) -> dict[DeploymentKey, Delegation]:
        query = sa.select(delegations).filter_by(region=self._region)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return {
            DeploymentKey(row.project, row.name): Delegation(
                **documents.load(row.document)
            )
            for row in rows
        }

    def put(self, key: DeploymentKey, delegation: Delegation | None) -> None:
        """Replace a deployment's delegation, or with None remove it."""
        row = {"region": self._region, **key._asdict()}
        with self._fenced() as connection:
            connection.execute(delegations.delete().filter_by(**row))
            if delegation:
                self.require_encryption()
                document = documents.dump(dataclasses.asdict(delegation))
                insert = delegations.insert().values(document=document, **row)
                connection.execute(insert)
