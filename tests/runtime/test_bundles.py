import contextlib
import functools
import hashlib
import http.server
import json
import shutil
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle import weights
from gofer_runtime.bundle.bundle import open_bundle, parse_manifest
from gofer_runtime.bundle.manifest import ControllerManifest, PolicyManifest
from gofer_runtime.commands.options import open_controller
from gofer_runtime.instructions import Instructions


@pytest.fixture
def folder(tracker, tmp_path):
    return shutil.copytree(tracker.folder, tmp_path / "my tracker é")


def edit(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_manifest_saved_on_windows_reads_the_same(folder, tracker):
    path = folder / "manifest.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_bundle(folder, ControllerManifest).manifest == tracker.manifest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "format version 2.*upgrade"),
        ({"stifness": [1]}, "stifness"),
        ({"damping": [1.0] * 28}, "damping"),
        ({"joint_names": ["knee"] * 29}, "the G1 has no 'knee'"),
        ({"graph": "../network.onnx"}, "graph"),
        ({"files": {}}, "no SHA-256"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(GoferError, match=message):
        open_bundle(folder, ControllerManifest).session()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.data(), JSON)
def test_a_manifest_with_any_value_anywhere_is_refused_or_survives_a_round_trip(carry, tracker, data, value):
    manifest = data.draw(st.sampled_from([carry.manifest, tracker.manifest]))
    holder, key = (root := {"": manifest.model_dump()}), ""
    while isinstance(inner := holder[key], dict | list) and inner and data.draw(st.integers(0, 5)):
        holder, key = inner, data.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner))))
    holder[key] = value
    with contextlib.suppress(GoferError):
        read = parse_manifest(root[""], type(manifest), "it")
        assert type(manifest).model_validate_json(read.model_dump_json()) == read


def test_a_changed_network_is_refused(folder):
    with (folder / "network.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(GoferError, match="SHA-256"):
        open_bundle(folder, ControllerManifest).session()


def test_a_network_that_misses_its_golden_output_is_refused(folder):
    golden = dict(np.load(folder / "golden.npz"))
    np.savez(folder / "golden.npz", **golden | {"action": golden["action"] + 0.01})
    edit(
        folder,
        files={path.name: {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()} for path in folder.iterdir()},
    )
    with pytest.raises(GoferError, match="golden"):
        open_bundle(folder, ControllerManifest).session()


def test_the_wrong_kind_of_bundle_or_none_is_named():
    with pytest.raises(GoferError, match="describes a controller, but a policy is needed"):
        open_bundle("tracker", PolicyManifest)
    with pytest.raises(GoferError, match="carry, carry-base, fetch, groot-wbc, tracker, twist2"):
        open_bundle("cary", PolicyManifest)


@pytest.fixture
def hosted(folder, tmp_path, monkeypatch):
    """The bundle with its network moved to a web server on loopback."""
    (site := tmp_path / "site").mkdir()
    network = (folder / "network.onnx").rename(site / "network.onnx")
    monkeypatch.setattr(weights, "CACHE", tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/network.onnx"
        edit(
            folder,
            golden=None,
            files={"network.onnx": {"sha256": hashlib.sha256(network.read_bytes()).hexdigest(), "url": url}},
        )
        yield network
        server.shutdown()


def test_weights_are_downloaded_once(folder, hosted):
    content = hosted.read_bytes()
    assert open_controller(folder, None).checked("network.onnx").read_bytes() == content
    hosted.unlink()
    assert open_controller(folder, None).checked("network.onnx").read_bytes() == content


def test_a_download_that_differs_or_fails_is_not_kept(folder, hosted, tmp_path):
    hosted.write_bytes(b"something else")
    with pytest.raises(GoferError, match="does not match the SHA-256"):
        open_controller(folder, None)
    hosted.unlink()
    with pytest.raises(GoferError, match=r"cannot download .* --weights"):
        open_controller(folder, None)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "text", ["Walk to the chair.", "  WALK\tto   the chair!!", "walk-to-the-chair", "walk to thechair"]
)
def test_case_spacing_and_punctuation_do_not_matter(text):
    assert Instructions(["turn around", "walk to the chair"]).tokens(text).tolist() == [6, 4, 3, 2]


@pytest.mark.parametrize("text", ["walk to the sofa", "don't walk to the chair", "chair", ""])
def test_an_unknown_instruction_is_refused_with_a_suggestion(text):
    with pytest.raises(GoferError, match=r"does not know .*: try '"):
        Instructions(["turn around", "walk to the chair"]).ground(text)
