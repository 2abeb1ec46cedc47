# Four racks, of which r4 is nearly full.
version: 1
x-host: &host
  capacity: {VCPU: 16, MEMORY_MB: 65536, DISK_GB: 500}
flavors:
  large: {vcpus: 8, ram_mb: 16384, disk_gb: 80}
  batch: {vcpus: 12, ram_mb: 16384, disk_gb: 80}
hosts:
  r1-h1: {<<: *host, topology: {rack: r1}}
  r1-h2: {<<: *host, topology: {rack: r1}, state: down}
  r2-h1: {<<: *host, topology: {rack: r2}}
  r3-h1: {<<: *host, topology: {rack: r3}}
  r4-h1: {<<: *host, topology: {rack: r4}}
servers:
  - {name: builder, host: r4-h1, flavor: batch}
