about: Every host gets one server, and each five needs five racks.
command: [plan]
expect: {outcome: planned}
request:
  version: 1
  name: app
  groups:
    g0: {count: 5, flavor: c2, image: debian}
    g1: {count: 5, flavor: c4, image: debian}
    g2: {count: 5, flavor: c8, image: debian}
    g3: {count: 5, flavor: c2, image: debian}
    g4: {count: 5, flavor: c4, image: debian}
    g5: {count: 5, flavor: c8, image: debian}
    g6: {count: 5, flavor: c2, image: debian}
    g7: {count: 5, flavor: c4, image: debian}
    g8: {count: 5, flavor: c8, image: debian}
    g9: {count: 5, flavor: c2, image: debian}
    g10: {count: 5, flavor: c4, image: debian}
    g11: {count: 5, flavor: c8, image: debian}
    g12: {count: 5, flavor: c2, image: debian}
    g13: {count: 5, flavor: c4, image: debian}
    g14: {count: 5, flavor: c8, image: debian}
    g15: {count: 5, flavor: c2, image: debian}
    g16: {count: 5, flavor: c4, image: debian}
    g17: {count: 5, flavor: c8, image: debian}
    g18: {count: 5, flavor: c2, image: debian}
    g19: {count: 5, flavor: c4, image: debian}
  rules:
  - type: anti-affinity
    level: host
    members: [g0, g1, g2, g3, g4, g5, g6, g7, g8, g9, g10, g11, g12, g13, g14, g15, g16, g17, g18, g19]
  - {type: anti-affinity, level: rack, members: [g0]}
  - {type: anti-affinity, level: rack, members: [g1]}
  - {type: anti-affinity, level: rack, members: [g2]}
  - {type: anti-affinity, level: rack, members: [g3]}
  - {type: anti-affinity, level: rack, members: [g4]}
  - {type: anti-affinity, level: rack, members: [g5]}
  - {type: anti-affinity, level: rack, members: [g6]}
  - {type: anti-affinity, level: rack, members: [g7]}
  - {type: anti-affinity, level: rack, members: [g8]}
  - {type: anti-affinity, level: rack, members: [g9]}
  - {type: anti-affinity, level: rack, members: [g10]}
  - {type: anti-affinity, level: rack, members: [g11]}
  - {type: anti-affinity, level: rack, members: [g12]}
  - {type: anti-affinity, level: rack, members: [g13]}
  - {type: anti-affinity, level: rack, members: [g14]}
  - {type: anti-affinity, level: rack, members: [g15]}
  - {type: anti-affinity, level: rack, members: [g16]}
  - {type: anti-affinity, level: rack, members: [g17]}
  - {type: anti-affinity, level: rack, members: [g18]}
  - {type: anti-affinity, level: rack, members: [g19]}
cloud:
  version: 1
  flavors:
    c2: {vcpus: 2, ram_mb: 2048, disk_gb: 10}
    c4: {vcpus: 4, ram_mb: 4096, disk_gb: 10}
    c8: {vcpus: 8, ram_mb: 8192, disk_gb: 10}
  hosts:
    h1:
      capacity: &size {VCPU: 64, MEMORY_MB: 65536, DISK_GB: 1000}
      topology: {rack: r0}
    h2: {capacity: *size, topology: {rack: r0}}
    h3: {capacity: *size, topology: {rack: r0}}
    h4: {capacity: *size, topology: {rack: r0}}
    h5: {capacity: *size, topology: {rack: r0}}
    h6: {capacity: *size, topology: {rack: r0}}
    h7: {capacity: *size, topology: {rack: r0}}
    h8: {capacity: *size, topology: {rack: r0}}
    h9: {capacity: *size, topology: {rack: r0}}
    h10: {capacity: *size, topology: {rack: r0}}
    h11: {capacity: *size, topology: {rack: r1}}
    h12: {capacity: *size, topology: {rack: r1}}
    h13: {capacity: *size, topology: {rack: r1}}
    h14: {capacity: *size, topology: {rack: r1}}
    h15: {capacity: *size, topology: {rack: r1}}
    h16: {capacity: *size, topology: {rack: r1}}
    h17: {capacity: *size, topology: {rack: r1}}
    h18: {capacity: *size, topology: {rack: r1}}
    h19: {capacity: *size, topology: {rack: r1}}
    h20: {capacity: *size, topology: {rack: r1}}
    h21: {capacity: *size, topology: {rack: r2}}
    h22: {capacity: *size, topology: {rack: r2}}
    h23: {capacity: *size, topology: {rack: r2}}
    h24: {capacity: *size, topology: {rack: r2}}
    h25: {capacity: *size, topology: {rack: r2}}
    h26: {capacity: *size, topology: {rack: r2}}
    h27: {capacity: *size, topology: {rack: r2}}
    h28: {capacity: *size, topology: {rack: r2}}
    h29: {capacity: *size, topology: {rack: r2}}
    h30: {capacity: *size, topology: {rack: r2}}
    h31: {capacity: *size, topology: {rack: r3}}
    h32: {capacity: *size, topology: {rack: r3}}
    h33: {capacity: *size, topology: {rack: r3}}
    h34: {capacity: *size, topology: {rack: r3}}
    h35: {capacity: *size, topology: {rack: r3}}
    h36: {capacity: *size, topology: {rack: r3}}
    h37: {capacity: *size, topology: {rack: r3}}
    h38: {capacity: *size, topology: {rack: r3}}
    h39: {capacity: *size, topology: {rack: r3}}
    h40: {capacity: *size, topology: {rack: r3}}
    h41: {capacity: *size, topology: {rack: r4}}
    h42: {capacity: *size, topology: {rack: r4}}
    h43: {capacity: *size, topology: {rack: r4}}
    h44: {capacity: *size, topology: {rack: r4}}
    h45: {capacity: *size, topology: {rack: r4}}
    h46: {capacity: *size, topology: {rack: r4}}
    h47: {capacity: *size, topology: {rack: r4}}
    h48: {capacity: *size, topology: {rack: r4}}
    h49: {capacity: *size, topology: {rack: r4}}
    h50: {capacity: *size, topology: {rack: r4}}
    h51: {capacity: *size, topology: {rack: r5}}
    h52: {capacity: *size, topology: {rack: r5}}
    h53: {capacity: *size, topology: {rack: r5}}
    h54: {capacity: *size, topology: {rack: r5}}
    h55: {capacity: *size, topology: {rack: r5}}
    h56: {capacity: *size, topology: {rack: r5}}
    h57: {capacity: *size, topology: {rack: r5}}
    h58: {capacity: *size, topology: {rack: r5}}
    h59: {capacity: *size, topology: {rack: r5}}
    h60: {capacity: *size, topology: {rack: r5}}
    h61: {capacity: *size, topology: {rack: r6}}
    h62: {capacity: *size, topology: {rack: r6}}
    h63: {capacity: *size, topology: {rack: r6}}
    h64: {capacity: *size, topology: {rack: r6}}
    h65: {capacity: *size, topology: {rack: r6}}
    h66: {capacity: *size, topology: {rack: r6}}
    h67: {capacity: *size, topology: {rack: r6}}
    h68: {capacity: *size, topology: {rack: r6}}
    h69: {capacity: *size, topology: {rack: r6}}
    h70: {capacity: *size, topology: {rack: r6}}
    h71: {capacity: *size, topology: {rack: r7}}
    h72: {capacity: *size, topology: {rack: r7}}
    h73: {capacity: *size, topology: {rack: r7}}
    h74: {capacity: *size, topology: {rack: r7}}
    h75: {capacity: *size, topology: {rack: r7}}
    h76: {capacity: *size, topology: {rack: r7}}
    h77: {capacity: *size, topology: {rack: r7}}
    h78: {capacity: *size, topology: {rack: r7}}
    h79: {capacity: *size, topology: {rack: r7}}
    h80: {capacity: *size, topology: {rack: r7}}
    h81: {capacity: *size, topology: {rack: r8}}
    h82: {capacity: *size, topology: {rack: r8}}
    h83: {capacity: *size, topology: {rack: r8}}
    h84: {capacity: *size, topology: {rack: r8}}
    h85: {capacity: *size, topology: {rack: r8}}
    h86: {capacity: *size, topology: {rack: r8}}
    h87: {capacity: *size, topology: {rack: r8}}
    h88: {capacity: *size, topology: {rack: r8}}
    h89: {capacity: *size, topology: {rack: r8}}
    h90: {capacity: *size, topology: {rack: r8}}
    h91: {capacity: *size, topology: {rack: r9}}
    h92: {capacity: *size, topology: {rack: r9}}
    h93: {capacity: *size, topology: {rack: r9}}
    h94: {capacity: *size, topology: {rack: r9}}
    h95: {capacity: *size, topology: {rack: r9}}
    h96: {capacity: *size, topology: {rack: r9}}
    h97: {capacity: *size, topology: {rack: r9}}
    h98: {capacity: *size, topology: {rack: r9}}
    h99: {capacity: *size, topology: {rack: r9}}
    h100: {capacity: *size, topology: {rack: r9}}
