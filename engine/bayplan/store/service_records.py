"""Service records: the engines that are alive, and which leads each region."""

import datetime
from typing import NamedTuple

import sqlalchemy as sa

from bayplan.store.database import Database
from bayplan.store.tables import engines, regions

# The records of dead engines are deleted after this.
_EXPIRY = datetime.timedelta(hours=1)


class ServiceRecord(NamedTuple):
    region: str
    engine: str
    # The epoch that it leads or is about to begin, or 0 if it stands by.
    epoch: int
    # Whole seconds since its last heartbeat.
    silence: float


class ServiceList(NamedTuple):
    """Every service record, and each region's epoch."""

    records: tuple[ServiceRecord, ...]
    epochs: dict[str, int]

    def epoch(self, region: str) -> int:
        return self.epochs.get(region, 0)

    def leads(self, record: ServiceRecord) -> bool:
        return record.epoch > 0 and record.epoch >= self.epoch(record.region)


class ServiceRecords:
    """Reads and writes service records, by the database's shared clock."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_all(self) -> ServiceList:
        with self._database.reading() as connection:
            now = _now(connection)
            query = sa.select(engines).order_by(*engines.primary_key)
            rows = connection.execute(query).all()
            of_regions = sa.select(regions.c.region, regions.c.epoch)
            epochs = connection.execute(of_regions).all()

        records = []
        for row in rows:
            silence = max((now - row.seen_at).total_seconds(), 0)
            records.append(
                ServiceRecord(row.region, row.name, row.epoch, silence)
            )
        return ServiceList(tuple(records), {r.region: r.epoch for r in epochs})

    def heartbeat(self, region: str, engine: str, epoch: int) -> None:
        """Create an engine's record, or renew its heartbeat."""
        record = {"region": region, "name": engine}
        with self._database.writing() as connection:
            now = _now(connection)
            values = {"epoch": epoch, "seen_at": now}
            renewal = engines.update().filter_by(**record)
            if not connection.execute(renewal, values).rowcount:
                expired = engines.c.seen_at < now - _EXPIRY
                dead = engines.delete().filter_by(region=region).where(expired)
                connection.execute(dead)
                connection.execute(engines.insert(), record | values)

    def leave(self, region: str, engine: str) -> None:
        with self._database.writing() as connection:
            mine = engines.delete().filter_by(region=region, name=engine)
            connection.execute(mine)


def _now(connection: sa.Connection) -> datetime.datetime:
    clock = (
        sa.func.current_timestamp()
        if connection.dialect.name == "sqlite"
        # MariaDB's other clocks jump with daylight saving.
        else sa.func.utc_timestamp(type_=sa.DateTime)
    )
    now: datetime.datetime = connection.execute(sa.select(clock)).scalar_one()
    return now
