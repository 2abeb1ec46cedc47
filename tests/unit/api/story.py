"""What the API's tests are told with."""

from tests.support.api import Api
from tests.unit.service import story
from tests.unit.service.deployments import test_applying


def shop(count=2, name="shop", **more):
    return story.manifest(name, count, **{"image": "one", "max": 20} | more)


class ApiCase(test_applying.ApplyingCase):
    """Four hosts in two racks, on a fake Nova."""

    def start_api(self, **options):
        self.start_acting()
        self.api = self.useFixture(Api(self.embedded, **options))

    def ask(self, status, line, body=None, token="member", **more):
        answer = self.api.request(token, line, body, **more)
        self.assertEqual(status, answer.status_code, answer.text)
        return answer

    def error(self, status, code, line, body=None, **more):
        """Return the detail of an error, which must have api-sig's form."""
        answer = self.ask(status, line, body, **more)
        (error,) = answer.json["errors"]
        self.assertEqual(
            (status, f"bayplan.{code}"), (error["status"], error["code"])
        )
        self.assertEqual(
            answer.headers["X-OpenStack-Request-Id"], error["request_id"]
        )
        return error["detail"]

    def deploy(self, manifest=None, token="member"):
        body = {"manifest": manifest or shop()}
        plan = self.ask(202, "POST /v1/deployments", body, token).json
        self.ended(plan, story.ADMIN)
        return plan
