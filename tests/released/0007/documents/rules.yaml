version: 1
rules:
  edge-racks: {type: anti-affinity, level: rack, max: 2}
  even: {type: spread, level: zone, max_skew: 1, soft: true}
  pci-hosts: {type: exclusive, projects: [alpha, beta]}
