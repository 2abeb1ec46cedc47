heat_template_version: wallaby
parameters:
  web_count: {type: number, default: 2}
  db_flavor: {type: string, default: small}
resources:
  db:
    type: OS::Heat::ResourceGroup
    properties:
      count: 3
      resource_def:
        type: Shop::Node
        properties: {flavor: {get_param: db_flavor}}
  web:
    type: OS::Heat::AutoScalingGroup
    properties:
      min_size: {get_param: web_count}
      max_size: 6
      resource: {type: Shop::Node}
  db_racks:
    type: OS::Bayplan::Rule
    properties:
      type: anti-affinity
      level: rack
      members: [{get_resource: db}]
