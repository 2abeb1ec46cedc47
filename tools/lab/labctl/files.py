"""Configuration files and private folders."""

from .settings import CONF


def option_lines(options):
    """A list is an option that is given once for each value."""
    return "".join(
        f"{key} = {each}\n"
        for key, value in options.items()
        for each in (value if isinstance(value, list) else [value])
    )


def write_ini(name, *layers):
    """Write a file; later layers of {section: options} override."""
    sections = {}
    for layer in layers:
        for section, options in layer.items():
            sections.setdefault(section, {}).update(options)
    text = "\n".join(
        f"[{section}]\n" + option_lines(options)
        for section, options in sections.items()
    )
    (CONF / name).write_text(text)


def make_folder(path):
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
