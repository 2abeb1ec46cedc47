"""The console scripts."""

import sys

# The package installs on older versions too, for the plug-ins' sake.
if sys.version_info < (3, 11):
    sys.exit(
        "Bayplan's engine and commands need Python 3.11 or later, and this "
        f"is {sys.version.split()[0]}. Only its plug-ins and its client run "
        "here."
    )
