# A snapshot with cells, devices, and child and sharing providers.
version: 1
default_project: alpha
pci_aliases:
  gpu: {device: "10de:20b5", numa_policy: required}
flavors:
  small: {vcpus: 1, ram_mb: 1024, disk_gb: 10}
  large:
    vcpus: 2
    ram_mb: 1024
    extra_specs: {"hw:cpu_policy": dedicated, "pci_passthrough:alias": "gpu:1"}
  desktop: {vcpus: 1, ram_mb: 1024, extra_specs: {"resources:VGPU": "1"}}
images:
  - {name: debian, properties: {hw_mem_page_size: large}}
sharing_providers:
  ceph: {capacity: {DISK_GB: 900}}
hosts:
  h1:
    capacity: {VCPU: 2, PCPU: 8, MEMORY_MB: 8192}
    shares: [ceph]
    numa:
      fill: pack
      cells:
        - {ram_mb: 4096, shared: 0-1, dedicated: 2-5, threads: 2, physnets: [physnet1]}
        - {ram_mb: 4096, dedicated: 6-9, siblings: ["6,8", "7,9"], socket: 0, pages: {1G: {total: 3, reserved: 1}}}
    pci:
      - {device: "10de:20b5", cell: 1, count: 2}
      - {device: "8086:1520", type: VF, count: 4, tags: {physical_network: physnet1}}
  h2:
    capacity: {VCPU: 4, MEMORY_MB: 8192, DISK_GB: 100}
    numa: unknown
    providers:
      card0: {capacity: {VGPU: 2}, traits: [CUSTOM_T4]}
servers:
  - {name: router, host: h1, flavor: large, image: debian, cells: [{cell: 1, pinned: "6,8", page: 1G}], pci: [0]}
  - {name: desk, host: h2, flavor: desktop, providers: {card0: {VGPU: 1}}}
hardware_claims:
  h1:
    migration-1: {cells: [{cell: 0, ram_mb: 512, pinned: 2-3}]}
