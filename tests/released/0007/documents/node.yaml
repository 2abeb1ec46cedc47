heat_template_version: wallaby
parameters:
  flavor: {type: string, default: small}
  image: {type: string}
resources:
  server:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
