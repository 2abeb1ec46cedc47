"""A virtual host and a database of a test's own, on real servers.

``tools/test`` starts the servers, as a lab without OpenStack, and names that
lab's home in BAYPLAN_TEST_SERVICES.
"""

import os
import shutil
import urllib.parse
import uuid

import fixtures
import requests
import sqlalchemy

from tests import support
from tests.support import lab

HOME_VARIABLE = "BAYPLAN_TEST_SERVICES"


def program(name):
    """The path of a program that Debian packages under the same name."""
    path = os.environ.get("PATH", os.defpath) + ":/usr/sbin"
    if found := shutil.which(name, path=path):
        return found
    raise support.unavailable(f"needs {name}: apt-get install {name}")


class _Service(fixtures.Fixture):
    def setUp(self):
        # Not in _setUp, which would turn a skip into an error.
        home = os.environ.get(HOME_VARIABLE)
        if not home:
            raise support.unavailable(
                f"needs {type(self).__name__}: run tools/test, "
                f"or set {HOME_VARIABLE}"
            )
        self._exports = lab.exports(home)
        self.name = f"test_{uuid.uuid4().hex}"
        super().setUp()

    def _own_url(self, variable):
        url = urllib.parse.urlsplit(self._exports[variable])
        return url._replace(path=f"/{self.name}").geturl()


class RabbitMQ(_Service):
    """An empty virtual host, called ``name``.

    ``transport_url`` is for oslo.messaging and ``amqp_url`` for kombu.
    """

    def _setUp(self):
        self.transport_url = self._own_url("LAB_TRANSPORT_URL")
        self.amqp_url = self._own_url("LAB_AMQP_URL")
        # Whoever makes a virtual host is given every permission on it.
        self.api("PUT", f"/vhosts/{self.name}")
        self.addCleanup(self.api, "DELETE", f"/vhosts/{self.name}")

    def api(self, method, path, body=None):
        """Call the broker's management API, and return its answer."""
        account = urllib.parse.urlsplit(self.amqp_url)
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            reply = session.request(
                method,
                self._exports["LAB_RABBITMQ_API"] + path,
                auth=(account.username, account.password),
                json=body,
                timeout=60,
            )
        reply.raise_for_status()
        return reply.json() if reply.content else None


class MariaDB(_Service):
    """An empty database, called ``name``, at the SQLAlchemy URL ``url``."""

    def _setUp(self):
        self.url = self._own_url("LAB_DATABASE_URL")
        self._execute(f"CREATE DATABASE {self.name}")
        self.addCleanup(self._execute, f"DROP DATABASE {self.name}")

    def _execute(self, statement):
        engine = sqlalchemy.create_engine(
            self._exports["LAB_DATABASE_URL"], poolclass=sqlalchemy.NullPool
        )
        with engine.begin() as connection:
            # A transaction that a test left open would block it for a day.
            connection.exec_driver_sql("SET lock_wait_timeout = 30")
            connection.exec_driver_sql(statement)
