from tests.support import services
from tests.unit.released import test_databases


class OnMariaDB(test_databases.Upgrade):
    def url(self):
        return self.useFixture(services.MariaDB()).url


globals().update(test_databases.for_each_set(OnMariaDB, __name__))
