import os
import subprocess
import sys

import pytest

from gofer_bridge import compiled

CALLEE = "from gofer_bridge.compiled import kernel\n@kernel\ndef value():\n    return {}\n"
CALLER = "from gofer_package import callee\n@callee.kernel\ndef twice():\n    return 2 * callee.value()\n"


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "gofer_package"
    directory.mkdir()
    (directory / "__init__.py").touch()
    return directory


def test_a_cached_kernel_is_rebuilt_when_a_callee_in_another_file_changes(package_directory, tmp_path):
    (package_directory / "caller.py").write_text(CALLER)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    for value in (1, 21):
        (package_directory / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-c", "from gofer_package.caller import twice; print(twice())"]
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 2 * value


@pytest.mark.parametrize(
    ("statement", "depends_on_callee"),
    [
        ("from gofer_package.callee import value", True),
        ("from gofer_package import callee as alias", True),
        ("from gofer_package import (\n    leaf,  # (a comment)\n    callee as alias,\n)", True),
        ("from gofer_package import leaf, \\\n    callee", True),
        ("import os, gofer_package.callee as alias", True),
        ("from . import callee", True),
        ("from .callee import *", True),
        ("try:\n    import gofer_package.callee\nexcept ImportError:\n    pass", True),
        ("from gofer_package import cycle", True),
        ("from gofer_package import leaf  # and not callee", False),
    ],
)
def test_the_cache_key_follows_every_form_of_import(statement, depends_on_callee, package_directory, monkeypatch):
    monkeypatch.syspath_prepend(package_directory.parent)
    (package_directory / "caller.py").write_text(statement)
    (package_directory / "leaf.py").touch()
    (package_directory / "cycle.py").write_text("from gofer_package import caller, callee")
    digests = set()
    for value in (1, 2):
        (package_directory / "callee.py").write_text(CALLEE.format(value))
        compiled._read_module.cache_clear()
        digests.add(compiled._hash_sources.__wrapped__("gofer_package.caller"))
    assert (len(digests) == 2) == depends_on_callee
