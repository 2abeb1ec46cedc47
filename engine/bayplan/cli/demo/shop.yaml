version: 1
name: shop
groups:
  db: {count: 3, flavor: large}
  web: {count: 2, flavor: small, depends_on: [db]}
rules:
  - {name: db-racks, type: anti-affinity, level: rack, members: [db]}
  - {name: web-zones, type: spread, level: zone, members: [web]}
