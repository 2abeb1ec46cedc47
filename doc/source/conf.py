"""Sphinx's settings."""

import importlib.metadata

project = "Bayplan"
release = version = importlib.metadata.version("bayplan")

# These list the options and the policy rules from the code that defines them.
extensions = ["oslo_config.sphinxext", "oslo_policy.sphinxext"]

highlight_language = "text"
html_show_copyright = False
html_theme = "alabaster"
html_theme_options = {
    "description": "Whole-stack placement for OpenStack",
    "page_width": "1100px",
}
