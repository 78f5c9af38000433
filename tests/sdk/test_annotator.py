"""The annotation tool, in Chromium, and the promise that it loses no edit."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from gofer_bridge.errors import GoferError
from gofer_sdk.scans.editing import Editor
from running import PATIENCE
from support import refusal


@pytest.fixture
def folder(scene, tmp_path):
    return shutil.copytree(scene.folder, tmp_path / "scene", ignore=shutil.ignore_patterns("history"))


@contextlib.contextmanager
def annotating(folder):
    """Yields its address, and ends it with SIGKILL."""
    command = [sys.executable, "-m", "gofer_runtime", "scene", "annotate", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        try:
            yield next(line for line in process.stderr if "http://" in line).split()[-1]
        finally:
            process.kill()


def saved(editor, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition(annotation := editor.read()):
        assert time.monotonic() < deadline, annotation
        time.sleep(0.1)
    return annotation


def test_a_user_names_adds_and_draws_and_a_kill_loses_none_of_it(folder, page):
    editor, name = Editor(folder), "<b>Grandma's</b> Café table"
    before = editor.read()
    page.set_viewport_size({"width": 800, "height": 600})

    def choose(menu, option):
        page.get_by_role("combobox", name=menu).click()
        page.get_by_role("option", name=option).click()

    with annotating(folder) as address:
        assert "being annotated already" in refusal("scene", "annotate", folder, "--port", 0)
        page.goto(address)
        status, field = (page.get_by_role("textbox").nth(index) for index in range(2))
        choose("Box", re.compile(r"^\d+ chair"))
        expect(field).to_have_value("chair")
        field.fill(name)
        saved(editor, lambda now: name in [box.name for box in now.boxes])

        choose("A click", "adds a box")
        page.mouse.click(300, 400)
        saved(editor, lambda now: len(now.boxes) > len(before.boxes))
        expect(field).to_have_value("")
        page.get_by_role("textbox", name="Yaw").fill("30")
        saved(editor, lambda now: now.boxes[-1].yaw_degrees == 30)
        page.get_by_role("textbox", name="Size").fill("-1")
        expect(status).to_have_value(re.compile("NOT saved.*size"))

        page.get_by_role("button", name="New polygon").click()
        expect(page.get_by_role("combobox", name="A click")).to_have_value("adds a corner")
        for count, spot in enumerate(((150, 480), (330, 480), (330, 300)), 1):
            page.mouse.click(*spot)
            finished = saved(editor, lambda now, count=count: len(now.walkable[-1]) == count)
    first, second, third = np.array(finished.walkable[-1])
    assert second[0] > first[0] + 0.5  # to the right on the screen is along x,
    assert third[1] > second[1] + 0.5  # and up it is along y
    assert editor.read() == finished

    with annotating(folder) as address:
        page.goto(address)
        page.get_by_role("button", name="Undo").click()
        saved(editor, lambda now: len(now.walkable[-1]) == 2)


def test_every_edit_can_be_undone_and_one_made_by_hand_meanwhile_is_kept(folder):
    editor, path = Editor(folder), folder / "annotation.json"
    versions = [editor.read()]
    editor.edit(lambda fields: fields["boxes"].pop(0))
    by_hand = json.loads(path.read_text())
    by_hand["boxes"][0]["name"] = "by hand"
    path.write_text(json.dumps(by_hand))
    versions.append(editor.read())
    editor.edit(lambda fields: fields["walkable"].clear())
    assert (last := editor.read()).boxes[0].name == "by hand"
    with pytest.raises(GoferError, match="size"):
        editor.edit(lambda fields: fields["boxes"][0].update(size=[0, 1, 1]))
    for version in reversed(versions):
        editor.undo()
        assert editor.read() == version
    editor.redo()
    editor.redo()
    assert editor.read() == last

    path.write_text("half typed")
    with pytest.raises(GoferError, match="Invalid JSON"):
        editor.undo()
    assert path.read_text() == "half typed"
