#!/usr/bin/python
"""Ansible's way to Bayplan's `apply`."""

from __future__ import annotations

import contextlib
import logging
import os
import traceback
import uuid
from typing import Any

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

try:
    from bayplan.cli import remote
    from bayplan.formats import Doc, loading, manifest
    from bayplan.formats import run as run_format
    from bayplan.formats.text import plans, runs
    from bayplan.model.deployment import DEFAULT_PROJECT, Deployment
    from bayplan.model.errors import (
        BayplanError,
        InvalidInput,
        NotFound,
        Unavailable,
    )
    from bayplan.model.ledger import Ledger
except ImportError:
    IMPORT_FAULT: str | None = traceback.format_exc()
else:
    IMPORT_FAULT = None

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
  - bayplan, in the Python that runs the module
attributes:
  check_mode:
    support: full
    description: Plans and looks for obstacles. Nothing is changed or stored.
  diff_mode:
    support: full
    description: Shows the manifests before and after, and the plan.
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
      - A project's name or id. The default is E(OS_PROJECT_ID), then
        E(OS_PROJECT_NAME).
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
  config_file:
    description:
      - Where C(transport_url) and C(region) are set. The default is
        C(bayplan.conf) in C(~/.bayplan), C(~), C(/etc/bayplan) or C(/etc).
    type: path
  transport_url:
    description: The broker, in place of the file's. It is never logged.
    type: str
  region:
    description: Whose engine to call, in place of the file's.
    type: str
notes:
  - A C(key_name) is a key pair of the user E(OS_USER_ID), or else of
    Bayplan's own.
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
    "config_file": {"type": "path"},
    "transport_url": {"type": "str", "no_log": True},
    "region": {"type": "str"},
}
# How often a call whose answer was lost is repeated, with its key.
REPEATS = 2


class Task:
    """Its `result` has what is known so far, also after a failure."""

    def __init__(self, options: Doc, check: bool, diff: bool) -> None:
        self.result: Doc = {"changed": False}
        self._options, self._check, self._diff = options, check, diff
        self._project = (
            options["project"]
            or os.environ.get("OS_PROJECT_ID")
            or os.environ.get("OS_PROJECT_NAME")
            or None
        )

    def perform(self) -> None:
        options = self._options
        for name in ("delay", "timeout"):
            if not options[name] > 0:
                raise InvalidInput(f"{name}: expected seconds above 0")
        wanted = _wanted(options)
        with remote.reach(
            [options["config_file"]] if options["config_file"] else (),
            region=options["region"],
            transport_url=options["transport_url"],
        ) as engine:
            before = self._shown(engine, wanted) if self._diff else None
            plan = self._apply(engine, wanted)
            run = plan.pop("run")
            self.result.update(changed=plan["changed"], plan=plan, run=run)
            if self._diff and plan["changed"]:
                self.result["diff"] = _diff(before, wanted, plan)
            if awaited := run and options["wait"]:
                self._wait(engine, run["id"])
            self.result["deployment"] = self._shown(engine, wanted)
        if plan["outcome"] not in ("planned", "unchanged"):
            raise BayplanError("\n".join(plans.plan(plan)))
        if awaited:
            self._require_completion(self.result["run"])

    def _apply(self, engine: remote.Engine, wanted: Deployment) -> Doc:
        passed = "force", "remove_storage", "on_failure", "time_limit"
        key = str(uuid.uuid4())

        def call() -> Doc:
            answer = engine.client.apply(
                engine.context,
                manifest.write_to_apply(wanted),
                key=key,
                project=self._project,
                check=self._check,
                **{name: self._options[name] for name in passed},
            )
            return dict(answer)

        for _ in range(REPEATS):
            with contextlib.suppress(Unavailable):
                return call()
        return call()

    def _wait(self, engine: remote.Engine, plan_id: str) -> None:
        delay, timeout = self._options["delay"], self._options["timeout"]
        for news in engine.follow(plan_id, delay, timeout):
            if not isinstance(news, Unavailable):
                del news["steps"]
                self.result["run"] = news

    def _require_completion(self, run: Doc) -> None:
        if run["status"] == "completed":
            return
        if run_format.wholly_undone(run):
            self.result["changed"] = False
        lines = list(runs.run(run))
        if not run_format.at_rest(run):
            waited = self._options["timeout"]
            lines.append(f"Waited {waited:g} s; the plan goes on.")
        raise BayplanError("\n".join(lines))

    def _shown(self, engine: remote.Engine, wanted: Deployment) -> Doc | None:
        try:
            found = engine.client.get_deployment(
                engine.context, wanted.name, project=self._project
            )
        except NotFound:
            return None
        return dict(found)


def _wanted(options: Doc) -> Deployment:
    """Read it here, so that a mistake in a file is given with its line."""
    given = {key: options[key] for key in ("name", "state") if options[key]}
    if not options["src"]:
        doc = (options["manifest"] or {}) | given
        return manifest.read(doc, DEFAULT_PROJECT)
    file = loading.open_file(options["src"], loading.MANIFEST_LIMITS)
    doc = file.doc | given if isinstance(file.doc, dict) else file.doc
    with file.blamed():
        return manifest.read(doc, DEFAULT_PROJECT, file.name)


def _diff(shown: Doc | None, wanted: Deployment, plan: Doc) -> list[Doc]:
    before = shown and shown["manifest"]
    ledger = Ledger()
    if before:
        ledger = ledger.with_deployments(manifest.read(before, wanted.project))
    after = {} if wanted.absent else manifest.write(ledger.counted(wanted))
    return [
        {"before": before or {}, "after": after},
        {"prepared": "\n".join(plans.plan(plan))},
    ]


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
        mutually_exclusive=[("manifest", "src")],
        required_one_of=[("manifest", "src", "name")],
        supports_check_mode=True,
    )
    if IMPORT_FAULT:
        module.fail_json(
            msg=missing_required_lib("bayplan"), exception=IMPORT_FAULT
        )
    # Libraries log each retry, and Ansible would show it as noise.
    logging.basicConfig(handlers=[logging.NullHandler()])
    task = Task(_take_options(module), module.check_mode, module._diff)
    try:
        task.perform()
    except BayplanError as error:
        module.fail_json(msg=str(error), **task.result)
    plan = task.result["plan"]
    for warning in (*plans.unchecked(plan), *plan["warnings"]):
        module.warn(warning)
    module.exit_json(**task.result)


if __name__ == "__main__":
    main()
