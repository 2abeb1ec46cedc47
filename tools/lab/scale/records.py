"""Write made-up hosts straight into Nova's and Placement's databases."""

import json
import uuid

import sqlalchemy as sa


class Database:
    def __init__(self, connection):
        self.connection, self.tables = connection, sa.MetaData()

    def table(self, name):
        schema, name = name.split(".")
        return sa.Table(
            name, self.tables, schema=schema, autoload_with=self.connection
        )

    def rows(self, table, **match):
        query = sa.select(self.table(table)).filter_by(**match)
        return [dict(row) for row in self.connection.execute(query).mappings()]

    def ids(self, table, key):
        return {row[key]: row["id"] for row in self.rows(table)}

    def insert(self, table, rows):
        rows = [
            {key: value for key, value in row.items() if key != "id"}
            for row in rows
        ]
        if rows:
            self.connection.execute(self.table(table).insert(), rows)


def copy_host(db, model, names):
    """Give each of `names` a copy of the records of the real host `model`."""
    uuids = {name: str(uuid.uuid4()) for name in names}
    (service,) = db.rows("nova.services", host=model, deleted=0)
    db.insert(
        "nova.services",
        [
            service | {"host": name, "uuid": str(uuid.uuid4())}
            for name in names
        ],
    )
    services = db.ids("nova.services", "host")
    (node,) = db.rows("nova.compute_nodes", host=model, deleted=0)
    # Without an uptime here, listing hypervisors asks each host for it by RPC.
    stats = json.dumps(json.loads(node["stats"]) | {"uptime": "up 1 day"})
    db.insert(
        "nova.compute_nodes",
        [
            node
            | {
                "host": name,
                "hypervisor_hostname": name,
                "uuid": uuids[name],
                "service_id": services[name],
                "stats": stats,
            }
            for name in names
        ],
    )
    (mapping,) = db.rows("nova_api.host_mappings", host=model)
    db.insert(
        "nova_api.host_mappings", [mapping | {"host": name} for name in names]
    )

    (provider,) = db.rows("placement.resource_providers", uuid=node["uuid"])
    db.insert(
        "placement.resource_providers",
        [provider | {"name": name, "uuid": uuids[name]} for name in names],
    )
    table = db.table("placement.resource_providers")
    db.connection.execute(
        table.update()
        .where(table.c.name.in_(names))
        .values(root_provider_id=table.c.id)
    )
    providers = db.ids("placement.resource_providers", "name")
    for table in (
        "placement.inventories",
        "placement.resource_provider_traits",
    ):
        rows = db.rows(table, resource_provider_id=provider["id"])
        db.insert(
            table,
            [
                row | {"resource_provider_id": providers[name]}
                for name in names
                for row in rows
            ],
        )


def join_racks(db, rack_of):
    """Put hosts in their racks' aggregates, in Nova and in Placement."""
    present = db.ids("nova_api.aggregates", "name")
    new = {
        rack: str(uuid.uuid4())
        for rack in sorted(set(rack_of.values()) - set(present))
    }
    db.insert(
        "nova_api.aggregates",
        [{"name": rack, "uuid": new[rack]} for rack in new],
    )
    db.insert(
        "placement.placement_aggregates", [{"uuid": new[rack]} for rack in new]
    )
    racks = {row["name"]: row for row in db.rows("nova_api.aggregates")}
    db.insert(
        "nova_api.aggregate_metadata",
        [
            {"aggregate_id": racks[rack]["id"], "key": "rack", "value": rack}
            for rack in new
        ],
    )
    db.insert(
        "nova_api.aggregate_hosts",
        [
            {"aggregate_id": racks[rack]["id"], "host": host}
            for host, rack in rack_of.items()
        ],
    )
    mirrors = db.ids("placement.placement_aggregates", "uuid")
    providers = db.ids("placement.resource_providers", "name")
    db.insert(
        "placement.resource_provider_aggregates",
        [
            {
                "aggregate_id": mirrors[racks[rack]["uuid"]],
                "resource_provider_id": providers[host],
            }
            for host, rack in rack_of.items()
        ],
    )
