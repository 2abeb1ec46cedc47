"""The rows of Heat's stacks."""

import sqlalchemy as sa

from bayplan.formats import stack_record
from bayplan.model.deployment import DeploymentKey
from bayplan.model.stack_record import StackRecord
from bayplan.store import documents
from bayplan.store.records import Change, Doc
from bayplan.store.tables import stacks


def load(connection: sa.Connection, region: str) -> list[StackRecord]:
    return [
        stack_record.load(
            DeploymentKey(row.project, row.name),
            documents.load(row.templates),
            documents.load(row.state),
        )
        for row in connection.execute(stacks.select().filter_by(region=region))
    ]


def write(connection: sa.Connection, region: str, change: Change) -> None:
    for key, record in change.stacks.items():
        mine: Doc = {"region": region, **key._asdict()}
        state = record and {
            "state": documents.dump(stack_record.dump_state(record))
        }
        if state and key in change.same_templates:
            connection.execute(stacks.update().filter_by(**mine), state)
            continue
        connection.execute(stacks.delete().filter_by(**mine))
        if record and state:
            templates = stack_record.dump_templates(record.templates)
            row = mine | state | {"templates": documents.dump(templates)}
            connection.execute(stacks.insert(), row)
