#!/usr/bin/python
"""Ansible's way to Bayplan's `apply`."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterator
from typing import Any, Protocol

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

DOCUMENTATION = """
module: deployment
short_description: Bring a deployment on OpenStack to its manifest
version_added: 0.1.0
author: The Bayplan project
description:
  - Has a Bayplan engine plan a manifest and carry the plan out, as
    C(bayplan apply) does. A plan that fails is rolled back.
  - The task fails, with the cause, if the plan is refused or undecided, or
    does not complete.
requirements:
  - python-bayplanclient, in the Python that runs the module, with O(cloud)
  - bayplan, in that Python, without O(cloud)
attributes:
  check_mode:
    support: full
    description: Plans and looks for obstacles. Nothing is changed or stored.
  diff_mode:
    support: full
    description:
      - Shows the manifests before and after, and the plan. With O(cloud), the
        manifests are shown only once the new one is on record.
options:
  manifest:
    description:
      - The manifest itself. It is never logged, and results give user data
        by its digest.
    type: dict
  src:
    description:
      - A file with the manifest, on the host that runs the module.
    type: path
  name:
    description:
      - The deployment's name, in place of any that the manifest has.
      - With O(state=absent) it is all that is needed.
    type: str
  state:
    description:
      - Whether the deployment should exist. The default is the manifest's
        own C(state), which is V(present) unless it says otherwise.
    type: str
    choices: [present, absent]
  project:
    description:
      - A project's name or id. The default is that of O(cloud), or without
        it E(OS_PROJECT_ID), then E(OS_PROJECT_NAME).
    type: str
  wait:
    description: Whether to wait for the plan to end.
    type: bool
    default: true
  delay:
    description: Seconds between looks at the plan's progress.
    type: float
    default: 2
  timeout:
    description:
      - Seconds to wait. Then the task fails, and the plan goes on. The same
        task, run again, waits for the same plan.
    type: float
    default: 3600
  force:
    description: Change protected and locked servers, and delete past errors.
    type: bool
    default: false
  remove_storage:
    description:
      - Delete the persistent disks that are no longer wanted, and their data.
        Otherwise they are kept, as orphans.
    type: bool
    default: false
  on_failure:
    description:
      - What to do when a step fails. The default is the manifest's.
    type: str
    choices: [rollback, pause]
  time_limit:
    description: Seconds to search for a plan. The default is the engine's.
    type: float
  cloud:
    description:
      - The name of a cloud in C(clouds.yaml). The module then signs in as its
        user and calls Bayplan's API, in place of the broker.
    type: str
  delegate_credential:
    description:
      - With O(cloud), hand Bayplan that cloud's application credential, and
        its secret, if Bayplan needs it to act in the project.
    type: bool
    default: false
  config_file:
    description:
      - Where C(transport_url) and C(region) are set. The default is
        C(bayplan.conf) in C(~/.bayplan), C(~), C(/etc/bayplan) or C(/etc).
    type: path
  transport_url:
    description: The broker, in place of the file's. It is never logged.
    type: str
  region:
    description: Whose engine to call, in place of the file's or the cloud's.
    type: str
notes:
  - A C(key_name) is a key pair of the user of O(cloud). Without that, it is
    one of the user E(OS_USER_ID), or else of Bayplan's own.
"""

EXAMPLES = """
- name: Run the shop
  bayplan.cloud.deployment:
    project: alpha
    manifest:
      name: shop
      groups:
        web: {min: 2, max: 6, flavor: small, image: debian}
      rules:
        - {type: anti-affinity, members: [web]}
  register: shop

- name: Run the wiki as a tenant, with clouds.yaml and no broker
  bayplan.cloud.deployment:
    cloud: mycloud
    src: wiki.yaml

- name: Show where a server is to be reached
  ansible.builtin.debug:
    var: shop.deployment.outputs.servers['shop/web-0'].addresses

- name: Remove it, and its data
  bayplan.cloud.deployment:
    project: alpha
    name: shop
    state: absent
    remove_storage: true
"""

RETURN = """
deployment:
  description:
    - The deployment as it stands when the task ends, or null if there is
      none.
  returned: once the engine has answered with a plan
  type: dict
  contains:
    status:
      description: That of its latest plan, such as V(completed).
      type: str
    health:
      description: V(healthy), V(drifted), V(degraded), V(down) or V(unknown).
      type: str
    drift:
      description: How its servers differ from the manifest on record.
      type: list
      elements: dict
    manifest:
      description: The manifest on record, with digests for user data.
      type: dict
    servers:
      description: Each has C(id), C(uuid), C(flavor), C(state) and C(host).
      type: list
      elements: dict
    outputs:
      description:
        - The addresses, DNS names and volumes of its C(servers), and the
          addresses of its C(balancers). Null if they could not be read.
      type: dict
plan:
  description:
    - The plan, with its C(outcome), C(steps) and any C(refusal).
    - It has C(unchecked), and the task warns, if the fit of any server in
      NUMA cells or PCI devices could not be checked.
  returned: once the engine has answered with a plan
  type: dict
run:
  description:
    - How far the plan came, with its C(status), C(failure) and C(not_undone).
      Null if there was no step to carry out.
  returned: once the engine has answered with a plan
  type: dict
"""

ARGUMENTS = {
    "manifest": {"type": "dict", "no_log": True},
    "src": {"type": "path"},
    "name": {"type": "str"},
    "state": {"type": "str", "choices": ["present", "absent"]},
    "project": {"type": "str"},
    "wait": {"type": "bool", "default": True},
    "delay": {"type": "float", "default": 2},
    "timeout": {"type": "float", "default": 3600},
    "force": {"type": "bool", "default": False},
    "remove_storage": {"type": "bool", "default": False},
    "on_failure": {"type": "str", "choices": ["rollback", "pause"]},
    "time_limit": {"type": "float"},
    "cloud": {"type": "str"},
    "delegate_credential": {"type": "bool", "default": False, "no_log": False},
    "config_file": {"type": "path"},
    "transport_url": {"type": "str", "no_log": True},
    "region": {"type": "str"},
}

Doc = dict[str, Any]


class Failure(Exception):
    pass


class Target(Protocol):
    """The task's deployment, by way of the broker or of the API.

    Plans and runs come with their `text`, and runs with `at_rest`.
    """

    def apply(self, arguments: Doc) -> Doc: ...

    def follow(
        self, plan_id: str, delay: float, timeout: float
    ) -> Iterator[Doc]: ...

    def shown(self) -> Doc | None: ...

    def manifest_after(self, before: Doc) -> Doc | None:
        """Return what will be on record, if that can be told beforehand."""

    def unchecked(self, plan: Doc) -> list[str]: ...


class Task:
    """Its `result` has what is known so far, also after a failure."""

    def __init__(self, options: Doc, check: bool, diff: bool) -> None:
        self.result: Doc = {"changed": False}
        self.warnings: list[str] = []
        self._options, self._check, self._diff = options, check, diff

    def perform(self, target: Target) -> None:
        passed = "force", "remove_storage", "on_failure", "time_limit"
        arguments = {name: self._options[name] for name in passed}
        before = _manifest(target.shown()) if self._diff else {}
        plan = target.apply(arguments | {"check": self._check})
        run, text = plan.pop("run"), "\n".join(plan.pop("text"))
        self.result.update(changed=plan["changed"], plan=plan, run=run)
        self.warnings = [*target.unchecked(plan), *plan["warnings"]]
        if diffed := self._diff and plan["changed"]:
            self.result["diff"] = [{"prepared": text}]
        awaited = run and self._options["wait"]
        fault = self._wait(target, run["id"]) if awaited else None
        shown = self.result["deployment"] = target.shown()
        if diffed:
            after = target.manifest_after(before)
            if after is None and _manifest(shown) != before:
                after = _manifest(shown)
            if after is not None:
                change = {"before": before, "after": after}
                self.result["diff"].insert(0, change)
        if plan["outcome"] not in ("planned", "unchanged"):
            raise Failure(text)
        if fault:
            raise Failure(fault)

    def _wait(self, target: Target, plan_id: str) -> str | None:
        """Return what is wrong, unless the plan completes."""
        delay, timeout = self._options["delay"], self._options["timeout"]
        lines: list[str] = []
        at_rest = False
        for run in target.follow(plan_id, delay, timeout):
            del run["steps"]
            lines, at_rest = run.pop("text"), run.pop("at_rest")
            self.result["run"] = run
        run = self.result["run"]
        if run["status"] == "completed":
            return None
        if run["status"] == "rolled-back" and not run["not_undone"]:
            self.result["changed"] = False
        if not at_rest:
            lines.append(f"Waited {timeout:g} s; the plan goes on.")
        return "\n".join(lines)


def _manifest(deployment: Doc | None) -> Doc:
    return (deployment and deployment["manifest"]) or {}


def _connector(cloud: str | None) -> Any:
    """Import only the one in use, since each needs its own packages."""
    if cloud:
        from ansible_collections.bayplan.cloud.plugins.module_utils import api

        return api
    from ansible_collections.bayplan.cloud.plugins.module_utils import broker

    return broker


def _take_options(module: Any) -> Doc:
    """Keep the manifest out of the result's copy of the arguments.

    Left to no_log, each of its words and numbers would be starred out
    wherever it occurs in the result: "web", "small", every 2.
    """
    options = dict(module.params)
    if options["manifest"] is not None:
        module.params["manifest"] = "NOT_LOGGING_PARAMETER"
    module.no_log_values = set(filter(None, [options["transport_url"]]))
    return options


def main() -> None:
    module = AnsibleModule(
        ARGUMENTS,
        mutually_exclusive=[
            ("manifest", "src"),
            ("cloud", "config_file"),
            ("cloud", "transport_url"),
        ],
        required_one_of=[("manifest", "src", "name")],
        required_if=[("delegate_credential", True, ["cloud"])],
        supports_check_mode=True,
    )
    options = _take_options(module)
    for name in ("delay", "timeout"):
        if not options[name] > 0:
            module.fail_json(msg=f"{name}: expected seconds above 0")
    if options["cloud"] == "":
        # An unset variable must not fall back to the broker, as an admin.
        module.fail_json(msg="cloud: expected the name of a cloud")
    try:
        connector = _connector(options["cloud"])
    except ImportError:
        needed = "python-bayplanclient" if options["cloud"] else "bayplan"
        module.fail_json(
            msg=missing_required_lib(needed), exception=traceback.format_exc()
        )
    # Libraries log each retry, and Ansible would show it as noise.
    logging.basicConfig(handlers=[logging.NullHandler()])
    task = Task(options, module.check_mode, module._diff)
    overrides = {k: options[k] for k in ("name", "state") if options[k]}
    expected: tuple[type[Exception], ...] = Failure, *connector.ERRORS
    try:
        with connector.reach(options, overrides) as target:
            task.perform(target)
    except expected as error:
        module.fail_json(msg=str(error), **task.result)
    for warning in task.warnings:
        module.warn(warning)
    module.exit_json(**task.result)


if __name__ == "__main__":
    main()
