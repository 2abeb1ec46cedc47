"""The plug-ins over a real engine, with stand-ins for Nova and Heat."""

import importlib
import sys
import types
from unittest import mock

from oslo_config import cfg

from bayplan import plugins
from bayplan.plugins import connection
from tests.unit.service.heat import test_stacks


class Hosts(types.ModuleType):
    """Any module of Nova's or Heat's. All that it has is empty."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = type(name, (), {}) if name[0].isupper() else Hosts(name)
        setattr(self, name, found)
        return found


class Versioned(types.SimpleNamespace):
    def __contains__(self, name):
        return name in vars(self)


class PluginCase(test_stacks.StackCase):
    def load(self, name, *needs):
        """Import a plug-in's module, for this test alone."""
        stand_ins = {each: Hosts(each) for each in needs}
        # Its package would load the resource types as well.
        package = types.ModuleType("bayplan.plugins.heat")
        package.__path__ = [f"{plugins.__path__[0]}/heat"]
        stand_ins[package.__name__] = package
        self.patch(cfg, "CONF", cfg.ConfigOpts())
        self.patch(
            connection.EngineConnection, "_connected", lambda _: self.client
        )
        self.patch(connection, "_RETRY", 0.01)
        with mock.patch.dict(sys.modules, stand_ins):
            return importlib.import_module(f"bayplan.plugins.{name}")

    def exhaust(self, project):
        """Leave a project no calls of the deciding kind."""
        self.embedded.conf.set_override("project_rate", 0.001, "limits")
        self.embedded.conf.set_override("project_burst", 1, "limits")
        self.begin(test_stacks.template(), name="first", project=project)
