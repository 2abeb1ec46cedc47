resource_registry:
  Shop::Node: node.yaml
parameter_defaults:
  image: debian
parameters:
  web_count: 3
  db_flavor: small
