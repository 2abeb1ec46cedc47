# A packet router, a video decoder and a probe, which fill one host's cells.
name: edge
groups:
  decoder: {flavor: gpu, image: image-a}
  probe: {flavor: pinned-4, image: image-a}
  router: {flavor: dpdk, image: image-a}
rules:
  - {type: affinity, level: host, members: [decoder, probe, router]}
