import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from gofer_bridge.spatial import from_euler, rotate
from gofer_runtime.bundle.bundle import open_bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.commands.options import open_controller
from gofer_sdk.evaluation.live import serving_bundle
from gofer_sdk.scans.editing import Editor
from gofer_sdk.scans.scene import Scene
from gofer_sdk.scenes.room import furnished_room
from gofer_sdk.splats.files import save_splats
from gofer_server.backends.choice import has_gpu
from running import PATIENCE, Running
from scanned import splats_of
from support import gofer

if not has_gpu():
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads when it is imported

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Third-party data and models, which are not part of the repository."""
    folder = Path(os.environ.get("GOFER_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"third-party test data is not at {folder}; GOFER_TEST_DATA says where it is")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def tracker():
    return open_controller("tracker", None)


@pytest.fixture(scope="session")
def carry():
    return open_bundle("carry", PolicyManifest)


@pytest.fixture(scope="session")
def carry_fp16(tmp_path_factory):
    gofer("export", "carry", "--precision", "fp16", "--out", folder := tmp_path_factory.mktemp("fp16"))
    return open_bundle(folder, PolicyManifest)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A paper's network at a tiny size, as an fp16 bundle."""
    from gofer_export.policies import export_policy
    from gofer_sdk.policy import presets

    @functools.cache
    def bundle(name):
        folder = tmp_path_factory.mktemp(name)
        export_policy(*presets.untrained(name, **presets.TINY_SIZES[name]), folder, "fp16", flow_steps=2)
        return open_bundle(folder, PolicyManifest)

    return bundle


@pytest.fixture(scope="session")
def server():
    with serving_bundle("carry") as (url, _):
        yield url()


@pytest.fixture(scope="session")
def renderer():
    from gofer_sdk.scenes.renderer import RoomRenderer

    return RoomRenderer()


@pytest.fixture(scope="session")
def scanned_room():
    """A generated room with a table, a chair and a lamp."""
    rng = np.random.default_rng(1)
    while not all(map((room := furnished_room(rng)).find, ("table", "chair", "lamp"))):
        pass
    return room


@pytest.fixture(scope="session")
def scene(scanned_room, tmp_path_factory):
    """That room as splats, with y down, imported and with its things named."""
    folder = tmp_path_factory.mktemp("a scène")
    save_splats(folder / "room.ply", splats_of(scanned_room).moved(from_euler(np.pi / 2, 0.0, 0.0), 1.0, (1, 2, 3)))
    gofer("scene", "import", folder / "room.ply", "--out", folder / "scene")
    placement = (scene := Scene(folder / "scene")).placement

    def name(fields):
        for item in scanned_room.items:
            x, y, _ = np.add(rotate(placement.rotation, (item.x + 1, 2.0, item.y + 3)), placement.shift)
            near = [box for box in fields["boxes"] if np.hypot(box["centre"][0] - x, box["centre"][1] - y) < 0.3]
            near[0]["name"] = item.kind

    Editor(scene.folder).edit(name)
    return scene


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, only_loopback, "--enable-unsafe-swiftshader"]
        )
        expect.set_options(timeout=1000 * PATIENCE)
        yield browser.new_page(viewport={"width": 1100, "height": 900})
        browser.close()


@pytest.fixture(autouse=True, scope="session")
def private_logs(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def launch(tmp_path_factory):
    """Starts `gofer run`, and ends it after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: Running(stack, tmp_path_factory.mktemp("d"), arguments, options)


@pytest.fixture
def start(launch):
    """Starts `gofer run --robot sim`, and waits until the robot is on its feet."""

    def begin(*arguments, **options):
        daemon = launch("--robot", "sim", *arguments, **options)
        daemon.until(lambda status: status["state"] != "passive" and "logger" in status["processes"], upright=False)
        return daemon

    return begin


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """DDS, Ray and torchrun listen everywhere. So their tests are run again in a network namespace with only `lo`."""
    if not any(map(pyfuncitem.get_closest_marker, ("dds", "isolated"))) or os.environ.get("GOFER_TEST_ISOLATED"):
        return None
    isolate = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*isolate, "true"], check=False).returncode:
        pytest.skip("this system does not allow a network namespace, and this is never run outside one")
    rerun = [
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        pyfuncitem.nodeid,
    ]
    environment = os.environ | {"GOFER_TEST_ISOLATED": "1", "PATH": os.environ["PATH"] + ":/sbin:/usr/sbin"}
    assert (
        subprocess.run([*isolate, *rerun], env=environment, cwd=pyfuncitem.config.rootpath, check=False).returncode == 0
    )
    return True


def pytest_pycollect_makemodule(module_path, parent):
    if "\nfrom unitree_sdk2py" in module_path.read_text() and not importlib.util.find_spec("unitree_sdk2py"):
        return WithoutUnitree.from_parent(parent, path=module_path)
    return None


class WithoutUnitree(pytest.Module):
    def collect(self):
        pytest.skip("Unitree's SDK is not installed: `make optional` says why", allow_module_level=True)


@pytest.fixture(scope="session")
def frozen_encoder():
    """The pretrained encoder of base policies. Its first use downloads it."""
    from gofer_bridge.errors import GoferError
    from gofer_server.base.encoder import FrozenEncoder

    try:
        return FrozenEncoder()
    except GoferError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
