version: 1
name: shop
tags: [shop, production]
groups:
  db:
    count: 3
    flavor: medium
    image: image-a
    disk: {size_gb: 2}
    networks:
      - name: shop
        addresses: [192.0.2.10-192.0.2.12]
  web:
    min: 2
    max: 6
    flavor: small
    image: image-a
    networks: [shop]
    security_groups: [default]
    depends_on: [db]
balancers:
  front:
    flavor: small
    image: image-a
    networks: [shop]
    listeners:
      - {port: 80, protocol: http, members: [web], member_port: 8080}
    monitor: {path: /healthz}
rules:
  - {name: db-zones, type: quorum, level: zone, members: [db]}
  - {name: web-hosts, type: anti-affinity, members: [web, front]}
