# Nearly every key of a manifest. It updates the shop of snapshot.yaml.
version: 1
name: shop
on_failure: pause
tags: [shop]
x-usual: &usual {flavor: small, image: debian}
groups:
  db:
    count: 3
    flavor: large
    image: debian
    zones: [az1, az2, az3]
    boot_from_volume: true
    volume_gb: 20
    disk: {size_gb: 8, type: ssd}
    networks:
      - {name: back, addresses: [192.0.2.10-192.0.2.12]}
    protected: true
    update: {strategy: surge, canaries: 0, max_unavailable: 1, drain_timeout: 5}
    health: {probe: tcp, port: 5432, timeout: 60, watch: 10}
  web:
    <<: *usual
    min: 2
    max: 4
    cooldown: 60
    key_name: ops
    user_data: |
      #cloud-config
      packages: [nginx]
    metadata: {tier: web}
    tags: [public]
    networks: [back]
    security_groups: [default, http]
    depends_on: [db]
    update: {max_in_flight: 50%, replace: true}
    health: {probe: http, path: /healthz}
  jobs:
    <<: *usual
    count: 3
    server_group: apart
    state: stopped
    servers:
      0: {state: started}
      1: {state: detached}
  cache:
    <<: *usual
    disk: 4
    servers:
      0: {adopt: stray, volume: v-9}
balancers:
  front:
    <<: *usual
    networks: [back]
    listeners:
      - {port: 80, protocol: http, members: [web], member_port: 8080}
      - {port: 5432, members: db}
    monitor: {path: /healthz, interval: 5, timeout: 3, healthy_threshold: 1, unhealthy_threshold: 4}
    allowed_sources: [198.51.100.0/24, "2001:db8::/32"]
    settle: 10
rules:
  - {name: db-racks, type: anti-affinity, level: rack, members: [db], max: 1}
  - {type: quorum, level: zone, members: [db]}
  - {type: spread, level: rack, members: [web], max_skew: 2, soft: true}
  - {type: affinity, level: zone, members: [front, cache], soft: true}
  - {type: apart, members: [db, front]}
  - {type: exclusive, members: [front], soft: true}
