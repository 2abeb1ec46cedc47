# Nearly every key of a snapshot.
version: 1
default_project: alpha
compute_microversion: "2.96"
flavors:
  small: {vcpus: 1, ram_mb: 1024, disk_gb: 10}
  large: {id: "4", vcpus: 4, ram_mb: 8192, disk_gb: 40, ephemeral_gb: 5, swap_mb: 512}
  pinned:
    vcpus: 2
    ram_mb: 2048
    projects: [alpha]
    extra_specs:
      hw:cpu_policy: mixed
      hw:cpu_dedicated_mask: "^0"
      resources:VGPU: "1"
      trait:CUSTOM_FAST: required
      aggregate_instance_extra_specs:ssd: "<or> true <or> yes"
  retired: {vcpus: 1, ram_mb: 512, disabled: true}
x-room: &room {VCPU: 16, MEMORY_MB: 32768, DISK_GB: 500}
hosts:
  h1: {topology: {zone: az1, rack: r1}, capacity: *room}
  h2: {topology: {zone: az1, rack: r2}, capacity: *room}
  h3: {topology: {zone: az2, rack: r3}, capacity: *room}
  h4:
    topology: {zone: az3, rack: r4, power: pdu-1}
    capacity:
      VCPU: {total: 8, reserved: 1, allocation_ratio: 2.5, min_unit: 1, max_unit: 8, step_size: 1}
      PCPU: 4
      VGPU: 2
      MEMORY_MB: 32768
      DISK_GB: 500
    traits: [CUSTOM_FAST]
    nested_classes: [VGPU]
    nested_traits: [CUSTOM_GRID]
    uuid: 00000000-0000-4000-8000-000000000004
    service: compute-4
    node: h4.example.org
    hypervisor: QEMU
  h5: {topology: {zone: az3, rack: r4}, capacity: *room, state: disabled}
  h6: {topology: {zone: az1}, capacity: *room, state: down}
unlisted_hosts: [gone]
aggregates:
  - {name: fast, hosts: [h4, gone], metadata: {ssd: "true"}, uuid: a-1}
  - {name: betas, hosts: [h5], metadata: {filter_tenant_id: beta}}
images: [debian, ubuntu]
known_images:
  ubuntu: {min_disk_gb: 4, properties: {hw_disk_bus: virtio}}
servers:
  - {name: db-0, deployment: shop, host: h1, flavor: large, boot_from_volume: true, pinned_zone: az1}
  - {name: web-0, deployment: shop, host: h1, flavor: small}
  - name: renamed
    deployment: shop
    member: web-1
    uuid: s-3
    host: h2
    flavor: small
    applied: {flavor: small, image: ubuntu, networks: [back]}
  - {name: old-0, deployment: shop, host: h3, flavor: small, state: stopped}
  - name: stray
    project: alpha
    host: h3
    flavor: small
    locked: true
    devices: [sriov-port]
    image: {min_ram_mb: 512, min_disk_gb: 2, properties: {os_distro: debian}}
  - {name: moving, project: beta, host: h2, also_on: [h3], state: resized, flavor: {name: former, vcpus: 2, ram_mb: 2048}}
  - {name: twin-a, project: beta, host: h5, flavor: small}
  - {name: twin-b, project: beta, host: h5, flavor: small}
  - {name: lost, project: beta, host: h6, flavor: small}
  - {name: shelved, project: beta, flavor: small, state: shelved_offloaded}
allocations:
  h3: {moving: {}, migration-1: {VCPU: 1, MEMORY_MB: 1024}}
  gone: {leftover: {VCPU: 2}}
server_groups:
  - {name: apart, policy: anti-affinity, max_per_host: 2}
  - {id: g-2, name: twins, project: beta, policy: anti-affinity, members: [twin-a, twin-b]}
deployments:
  - name: shop
    groups:
      db:
        flavor: large
        image: debian
        boot_from_volume: true
        volume_gb: 20
        disk: {size_gb: 4, type: ssd}
        networks: [{name: back, addresses: [192.0.2.10]}]
      web: {count: 2, flavor: small, image: debian, networks: [back]}
      old: {count: 2, flavor: small, image: debian, state: stopped, servers: {1: {state: detached}}}
    rules:
      - {name: web-hosts, type: anti-affinity, members: [web]}
rosters:
  - deployment: shop
    applied:
      - {spec: {group: web, flavor: small, image: debian, networks: [back]}, servers: [shop/web-0]}
    detached:
      shop/old-1: {spec: {group: old, flavor: small, image: debian}, ports: [p-1], root_volume: v-1, volumes: [v-2], zone: az2}
    belongings:
      shop/db-0:
        ports: [{network: n-1, addresses: [192.0.2.10], owner: shop/db-0}]
        volume: {owner: shop/db-0, size_gb: 4, id: v-3, type: ssd, zone: az1}
    out: [s-3]
holds:
  - id: hold-1
    project: beta
    plan_id: plan-1
    expires_at: 2026-02-01T00:00:00Z
    manifest:
      name: mail
      groups: {mx: {flavor: small}}
    slots:
      - {group: mx, host: h2, flavor: small, resources: {VCPU: 1, MEMORY_MB: 1024, DISK_GB: 10}, charge: {VCPU: 1, MEMORY_MB: 1024, instances: 1}}
networks:
  - public
  - name: back
    id: n-1
    subnets:
      - {cidr: 192.0.2.0/24, pools: [192.0.2.100-192.0.2.199], gateway: 192.0.2.1}
      - {cidr: "2001:db8::/64", automatic: true}
    taken: [192.0.2.10, 192.0.2.100, 192.0.2.101]
  - {name: shared, subnets: [203.0.113.0/29], foreign: true}
ports:
  - {network: n-1, addresses: [192.0.2.10], owner: shop/db-0, server: shop/db-0}
  - {network: n-1, addresses: [192.0.2.100], server: shop/web-0}
  - {network: n-1, addresses: [192.0.2.101], server: s-3}
volumes:
  - {owner: shop/db-0, size_gb: 4, id: v-3, type: ssd, zone: az1, server: shop/db-0}
  - {owner: shop/cache-7, size_gb: 4, id: v-9, zone: az2, orphan: true}
quota: {instances: 30, VCPU: 100, MEMORY_MB: -1}
quotas:
  beta: {instances: 10}
policy:
  fill: spread
  standby: 0.1
  aggregate_extra_specs: true
  tenant_isolation: true
  isolated_aggregates: true
  cross_az_attach: false
  max_io_ops_per_host: 4
  isolated_hosts: [compute-4]
  default_schedule_zone: az1
  live_migratable_aliases: [gpu]
heat:
  fill: pack
  spread_server_groups: rack
  rules:
    edge-racks: {type: anti-affinity, level: rack, max: 2}
networking:
  qos_policies:
    gold: {NET_BW_EGR_KILOBIT_PER_SEC: 1000}
  networks:
    - {name: private, tunneled: true}
    - name: fast
      physnet: physnet1
      qos_policy: gold
      subnets: [{name: rack1, cidr: 198.51.100.0/25, segments: [rack1]}]
  ports:
    uplink:
      vnic_type: direct
      physnet: physnet1
      numa_policy: required
      trusted: true
      guarantees:
        - resources: {NET_BW_EGR_KILOBIT_PER_SEC: 1000}
          traits: [CUSTOM_PHYSNET_PHYSNET1]
  servers:
    shop/db-0: [{tunneled: true}]
