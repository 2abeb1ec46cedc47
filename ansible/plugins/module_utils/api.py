"""Reaches the engine through the HTTP API, which needs only the client."""

import contextlib
import json
from collections.abc import Iterator

import openstack
import yaml
from keystoneauth1 import exceptions as keystone_errors

from bayplanclient import errors, files, sdk
from bayplanclient.errors import Doc

ERRORS = openstack.exceptions.SDKException, keystone_errors.ClientException
_TEXT_TAG = "tag:yaml.org,2002:str"


@contextlib.contextmanager
def reach(options: Doc, overrides: Doc) -> Iterator["Target"]:
    wanted = _wanted(options, overrides)
    region = {"region_name": options["region"]} if options["region"] else {}
    with openstack.connect(cloud=options["cloud"], **region) as conn:
        yield Target(sdk.client(conn), wanted, overrides.get("name"), options)


def _wanted(options: Doc, overrides: Doc) -> Doc:
    if not (path := options["src"]):
        return {"manifest": (options["manifest"] or {}) | overrides}
    if not overrides:
        return files.manifest(path)
    try:
        return {"manifest": _overridden(files.read_text(path), overrides)}
    except yaml.YAMLError as error:
        # Its own message quotes the file, which may have secrets.
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise errors.InvalidInput(f"{where}: not YAML or JSON") from None


def _overridden(text: str, overrides: Doc) -> Doc | str:
    """Leave all else as it is written: 1.10 and "no" may be names."""
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(text, parse_float=str) | overrides)
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        return text
    root.value = [
        *(pair for pair in root.value if pair[0].value not in list(overrides)),
        *(
            (
                yaml.ScalarNode(_TEXT_TAG, key),
                yaml.ScalarNode(_TEXT_TAG, value),
            )
            for key, value in overrides.items()
        ),
    ]
    return str(yaml.serialize(root, allow_unicode=True))


class Target:
    def __init__(
        self, client: sdk.Proxy, wanted: Doc, name: str | None, options: Doc
    ) -> None:
        self._client, self._wanted, self._name = client, wanted, name
        self._project = options["project"] or None
        self._delegate = options["delegate_credential"]

    def apply(self, arguments: Doc) -> Doc:
        try:
            plan = self._client.apply(
                project=self._project,
                delegate_credential=self._delegate,
                with_text=True,
                **self._wanted,
                **arguments,
            )
        except errors.NotPlanned as refusal:
            plan = refusal.plan
        except errors.DelegationRequired as error:
            if not self._client.has_application_credential:
                raise
            raise errors.DelegationRequired(
                f"{error}. To hand Bayplan the cloud's application "
                "credential, and its secret, set delegate_credential: true"
            ) from None
        self._name = plan["deployment"]
        return plan

    def follow(
        self, plan_id: str, delay: float, timeout: float
    ) -> Iterator[Doc]:
        for run in self._client.follow_run(
            plan_id, delay, timeout, with_text=True
        ):
            del run["revision"]
            yield run

    def shown(self) -> Doc | None:
        if self._name is None:
            # Only the server reads the manifest, and so knows the name.
            self.apply({"check": True})
        try:
            return self._client.get_deployment(
                str(self._name), project=self._project
            )
        except errors.NotFound:
            return None

    def manifest_after(self, before: Doc) -> Doc | None:
        """The API gives a manifest's full form only once it is on record."""
        return None

    def unchecked(self, plan: Doc) -> list[str]:
        if not (plan.get("unchecked") and plan["steps"]):
            return []
        return [
            "Nova may turn down the servers in plan.unchecked: their fit in "
            "NUMA cells and PCI devices was not checked."
        ]
