"""What stands between the executor and the fake cloud: rights and quotas."""

from bayplan.openstack.acting.site import Site


class FakeAccess:
    def __init__(self, nova):
        self._nova = nova

    def site(self, project, api):
        return Site(project, *[api] * 5)
