flavors:
  large: {vcpus: 8, ram_mb: 16384}
hosts:
  h1: {capacity: {VCPU: 64, MEMORY_MB: 65536}}
  h2: {capacity: {VCPU: 64, MEMORY_MB: 65536}}
  h3: {capacity: {VCPU: 128, MEMORY_MB: 131072}}
servers:
  - {name: build, host: h1, flavor: large}
  - {name: search, host: h1, flavor: large}
load:
  cpu_threshold: 0.75
  hosts:
    h1: {cores: 16, ram_mb: 65536, cpu: 14, memory_mb: 30000}
    h2: {cores: 16, ram_mb: 65536, cpu: [1, 11], memory_mb: 9000}
    h3: {cores: 40, ram_mb: 131072, cpu: 10, memory_mb: 40000}
  servers:
    build: {cpu: 5, memory_mb: 12000}
    search: {cpu: [2, 6], memory_mb: 14000}
