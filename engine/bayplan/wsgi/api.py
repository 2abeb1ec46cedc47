"""The API for gunicorn or uWSGI. Each worker must import it for itself."""

from bayplan.api import loading

application = loading.application(loading.configure(()))
