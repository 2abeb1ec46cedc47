heat_template_version: wallaby
description: Most of what the reader works out.
parameters:
  count: {type: number, default: 2, constraints: [{range: {min: 0, max: 9}}, {modulo: {step: 1, offset: 0}}]}
  flavor: {type: string, default: small, constraints: [{allowed_values: [small, large]}, {length: {min: 1}}]}
  zones: {type: comma_delimited_list, default: "az1,az2"}
  extra: {type: json, default: {tier: web}}
  secret: {type: string, hidden: true, default: swordfish}
  large: {type: boolean, default: no}
conditions:
  big: {and: [{get_param: large}, {not: {equals: [{get_param: count}, 0]}}]}
  zoned: {or: [big, {contains: [az1, {get_param: zones}]}]}
resources:
  apart:
    type: OS::Nova::ServerGroup
    properties: {policies: [anti-affinity], rules: {max_server_per_host: 2}}
  port: {type: OS::Neutron::Port, properties: {network: back}}
  sizes:
    type: OS::Heat::Value
    properties:
      type: json
      value: {map_replace: [{map_merge: [{a: small}, {get_param: extra}]}, {keys: {a: db}}]}
  db:
    type: OS::Nova::Server
    condition: zoned
    properties:
      name: {list_join: ["-", [{get_param: OS::stack_name}, db]]}
      flavor: {if: [big, large, {get_attr: [sizes, value, db]}]}
      availability_zone: {str_split: [",", "az1,az2", 0]}
      scheduler_hints: {group: {get_resource: apart}}
      block_device_mapping_v2: [{image: debian, volume_size: 10}]
      networks: [{port: {get_resource: port}}]
      flavor_update_policy: REPLACE
      metadata:
        bayplan:rules: edge-racks
        digest: {digest: [sha256, {get_param: secret}]}
        url: {make_url: {scheme: http, host: 192.0.2.1, port: 80, query: {a: b}}}
        most: {yaql: {expression: $.data.max(), data: [1, 2]}}
      tags: {filter: [[x], {list_concat_unique: [{repeat: {for_each: {Z: {get_param: zones}}, template: in-Z}}, [x]]}]}
      user_data:
        str_replace:
          template: {get_file: boot.sh}
          params: {IP: {get_attr: [port, fixed_ips, 0, ip_address]}}
  web:
    type: OS::Heat::ResourceGroup
    update_policy: {rolling_update: {max_batch_size: 1, min_in_service: 1}}
    properties:
      count: {get_param: count}
      removal_policies: [{resource_list: ["0"]}]
      resource_def:
        type: node.yaml
        properties: {flavor: {get_param: flavor}, image: image-%index%}
  jobs:
    type: OS::Heat::AutoScalingGroup
    properties:
      min_size: 1
      max_size: 3
      desired_capacity: 2
      rolling_updates: {max_batch_size: 2, min_in_service: 2}
      resource: {type: node.yaml, properties: {image: debian}}
  chain:
    type: OS::Heat::ResourceChain
    properties: {resources: [node.yaml, OS::Heat::None], resource_properties: {image: debian}}
  racks:
    type: OS::Bayplan::Rule
    properties: {type: apart, level: rack, members: [{get_attr: [web, refs]}, jobs/*/server]}
  zones:
    type: OS::Bayplan::Rule
    properties: {type: spread, level: zone, soft: true, max_skew: 1, members: [{get_resource: db}, chain]}
outputs:
  first: {value: {get_attr: [web, resource.1.resource.server.name]}}
