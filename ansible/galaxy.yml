namespace: bayplan
name: cloud
version: 0.1.0
description: Place and update whole deployments on OpenStack with Bayplan
readme: README.md
authors: [The Bayplan project]
license: [Apache-2.0]
tags: [cloud, openstack]
build_ignore: ["*/__pycache__"]
