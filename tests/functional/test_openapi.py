"""schemathesis holds the API to the OpenAPI document that it serves."""

import subprocess
import sys

from tests.unit.api.story import ApiCase


class OpenApiTest(ApiCase):
    def test_no_request_gets_a_fault_or_an_answer_that_is_not_described(self):
        self.start_api()
        self.deploy()
        url = self.api.serve()

        done = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run"),
                f"{url}/v1/openapi.json",
                "--header=X-Auth-Token: admin",
                "--seed=1",
                "--generation-database=none",
                "--phases=fuzzing",
                "--max-examples=12",
                "--suppress-health-check=all",
                # No schema can say which hosts and flavors exist.
                "--exclude-checks=positive_data_acceptance",
            ],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=600,
        )

        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"Tested: 3\d")
