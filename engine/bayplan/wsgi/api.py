"""The API for gunicorn or uWSGI. Each worker must import it for itself."""

import os

from bayplan.api import loading

# A WSGI server gives no command line, so Nova has such a variable too.
_FOLDER = os.environ.get("OS_BAYPLAN_CONFIG_DIR")
_FILES = [f"--config-file={_FOLDER}/bayplan.conf"] if _FOLDER else []

application = loading.application(loading.configure(_FILES))
