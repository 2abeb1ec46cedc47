"""What runs inside Nova and Heat suits Python 3.9, which need not be here."""

import ast
import builtins
import runpy
import subprocess
import sys
from unittest import mock

import grimp
import testtools

from tests.support import paths

ENGINE = paths.ROOT / "engine"
VERMIN = "import vermin; vermin.main()"


def loaded_files():
    """Those of the plug-ins and the client, and all that they import."""
    graph = grimp.build_graph("bayplan", cache_dir=None)
    modules = {"bayplan.cmd"}
    for package in ("bayplan.plugins", "bayplan.client"):
        modules |= {package, *graph.find_descendants(package)}
        modules |= graph.find_upstream_modules(package, as_package=True)
    files = set()
    for module in modules:
        path = ENGINE.joinpath(*module.split("."))
        files.add(path.with_suffix(".py"))
        files.update(p / "__init__.py" for p in (path, *path.parents))
    return sorted(f for f in files if f.exists() and ENGINE in f.parents)


def _is_type(node):
    if isinstance(node, ast.Subscript):
        return _is_type(node.value)
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    return (
        (isinstance(node, ast.Constant) and node.value is None)
        or isinstance(getattr(builtins, name, None), type)
        or (name[:1].isupper() and not name.isupper())
    )


def evaluated_unions(source):
    """The lines that compute ``A | B``, which vermin cannot tell from sets."""
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 9))))
    postponed = {
        inner
        for node in nodes
        for field in ("annotation", "returns")
        if (annotation := getattr(node, field, None))
        and "from __future__ import annotations" in source
        for inner in ast.walk(annotation)
    }
    return [
        node.lineno
        for node in nodes
        if isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.BitOr)
        and node not in postponed
        and (_is_type(node.left) or _is_type(node.right))
    ]


class OldPythonTest(testtools.TestCase):
    def test_the_plug_ins_use_nothing_newer(self):
        files = loaded_files()
        self.assertIn(ENGINE / "bayplan/model/errors.py", files)

        unions = {str(f): evaluated_unions(f.read_text()) for f in files}
        options = "--target=3.9-", "--violations", "--processes=1"
        vermin = subprocess.run(
            [sys.executable, "-c", VERMIN, *options, *files],
            capture_output=True,
            text=True,
        )

        self.assertEqual({}, {f: at for f, at in unions.items() if at})
        self.assertEqual(0, vermin.returncode, vermin.stdout + vermin.stderr)

    def test_a_union_is_noticed_wherever_it_is_evaluated(self):
        source = (
            "from __future__ import annotations\n"
            "def f(x: int | None) -> str | None: return {} | x\n"
            "isinstance(1, int | float)\n"
            "Context = Request | Mapping[str, Any]\n"
        )
        self.assertEqual([3, 4], sorted(evaluated_unions(source)))
        self.assertEqual([1], evaluated_unions("x: Doc | None = None"))

    def test_a_command_says_which_python_it_needs(self):
        with mock.patch.object(sys, "version_info", (3, 10, 13)):
            stop = self.assertRaises(
                SystemExit, runpy.run_path, ENGINE / "bayplan/cmd/__init__.py"
            )
        self.assertIn("need Python 3.11 or later", stop.code)
