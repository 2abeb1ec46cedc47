# Six hosts in three racks.
version: 1
x-host: &host
  capacity: {VCPU: 16, MEMORY_MB: 32768, DISK_GB: 500}
flavors:
  small: {vcpus: 2, ram_mb: 4096, disk_gb: 20}
  large: {vcpus: 8, ram_mb: 16384, disk_gb: 80}
hosts:
  r1-h1: {<<: *host, topology: {zone: az1, rack: r1}}
  r1-h2: {<<: *host, topology: {zone: az1, rack: r1}}
  r2-h1: {<<: *host, topology: {zone: az1, rack: r2}}
  r2-h2: {<<: *host, topology: {zone: az1, rack: r2}}
  r3-h1: {<<: *host, topology: {zone: az2, rack: r3}}
  r3-h2: {<<: *host, topology: {zone: az2, rack: r3}}
servers:
  - {name: wiki, host: r1-h1, flavor: small}
  - {name: builder, host: r2-h1, flavor: large}
