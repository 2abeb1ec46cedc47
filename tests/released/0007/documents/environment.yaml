parameters:
  count: 1
  zones: [az1]
  extra: {more: {deep: [1]}}
parameter_defaults:
  image: debian
  flavor: large
parameter_merge_strategies: {default: overwrite, zones: merge, extra: deep_merge}
resource_registry:
  Shop::Node: node.yaml
  OS::Networking*: OS::Neutron*
  resources:
    port: {OS::Neutron::Port: OS::Heat::None}
    "w*": {hooks: pre-create}
