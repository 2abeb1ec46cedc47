from tests.support import services
from tests.unit.store import test_purging, test_store


class MariaDBStoreTest(test_store.StoreTest):
    def url(self):
        return self.useFixture(services.MariaDB()).url


class MariaDBPurgingTest(test_purging.PurgingTest):
    def url(self):
        return self.useFixture(services.MariaDB()).url
