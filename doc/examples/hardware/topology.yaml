# The hosts of `lab up --hardware`, for an engine with no cell database.
hardware:
- hosts: ["az*"]
  numa:
    cells:
    - {ram_mb: 16384, shared: 0-7, dedicated: 8-15, threads: 2, pages: {2M: 1024, 1G: 4}}
    - {ram_mb: 16384, shared: 16-23, dedicated: 24-31, threads: 2, pages: {2M: 1024, 1G: 4}}
  pci:
  - {device: "10de:20b5", cell: 0}
  - {device: "10de:20b5", cell: 1}
