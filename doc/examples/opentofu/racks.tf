# Servers on different racks. Only the name of their group asks for that.

terraform {
  required_providers {
    # conda-forge's build installs under this address. In the public registry,
    # the provider is terraform-provider-openstack/openstack.
    openstack = { source = "registry.terraform.io/hashicorp/openstack" }
  }
}

# It reads OS_CLOUD and clouds.yaml.
provider "openstack" {}

variable "servers" { default = 6 }
variable "image" { default = "image-a" }
variable "flavor" { default = "tiny" }
variable "network" { default = "shared" }

resource "openstack_compute_servergroup_v2" "masters" {
  name     = "masters@rack"
  policies = ["anti-affinity"]
}

resource "openstack_compute_instance_v2" "master" {
  count       = var.servers
  name        = "master-${count.index}"
  image_name  = var.image
  flavor_name = var.flavor

  network {
    name = var.network
  }

  scheduler_hints {
    group = openstack_compute_servergroup_v2.masters.id
  }
}
