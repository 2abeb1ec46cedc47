version: 1
name: search
groups:
  index: {count: 3, flavor: large}
rules:
  - {name: index-racks, type: anti-affinity, level: rack, members: [index]}
