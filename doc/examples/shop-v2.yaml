version: 1
name: shop
groups:
  db: {count: 3, flavor: large, tags: [ledger]}
  web: {count: 2, flavor: small, depends_on: [db], user_data: "release 2"}
rules:
  - {name: db-racks, type: anti-affinity, level: rack, members: [db]}
  - {name: web-zones, type: spread, level: zone, members: [web]}
