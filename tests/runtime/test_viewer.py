"""The live view, in Chromium."""

import os
import re
import socket

import pytest
import viser
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def test_it_shows_the_robot_takes_an_instruction_stops_it_and_obeys_no_other_site(start, page, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    daemon = start("--policy", "carry", "--view", port)
    daemon.until(lambda status: "viewer" in status["processes"])
    for origin in ("http://127.0.0.1:9", "null", None):
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://127.0.0.1:{port}", origin=origin, subprotocols=[f"viser-v{viser.__version__}"], proxy=None)

    response = page.goto(f"http://127.0.0.1:{port}")
    assert response.headers["content-security-policy"] == "frame-ancestors 'none'"
    state, _, instruction, answer, outcome = (page.get_by_role("textbox").nth(index) for index in range(5))
    expect(state).to_have_value("stand")
    assert not page.get_by_role("button", name="arm").count()
    instruction.fill("<img src=x> dance")
    page.get_by_role("button", name="Say").click()
    expect(answer).to_have_value(re.compile("does not know '<img src=x> dance'"))
    instruction.fill("turn around")
    page.get_by_role("button", name="Say").click()
    daemon.until(lambda status: status["yaw"] > 1)
    page.screenshot(path=os.environ.get("GOFER_SCREENSHOT", tmp_path / "view.png"))

    page.get_by_role("button", name="EMERGENCY STOP").click()
    expect(state).to_have_value("damp, done")
    expect(outcome).to_have_value(re.compile(r"(failed|succeeded): turn around"))  # the turn may end before the stop
    assert daemon.ctl("status")["last_stop"] == ["an emergency stop"]
