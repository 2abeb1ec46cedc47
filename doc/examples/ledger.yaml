version: 1
name: ledger
groups:
  db: {count: 4, flavor: large}
rules:
  - {name: db-racks, type: anti-affinity, level: rack, members: [db]}
