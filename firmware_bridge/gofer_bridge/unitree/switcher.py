"""The G1's motion switcher, which turns its built-in controller off and on."""

import json
import time
from typing import Any

from unitree_sdk2py.idl.unitree_api.msg import dds_ as api

from gofer_bridge.errors import GoferError
from gofer_bridge.unitree import dds

CHECK_MODE, SELECT_MODE, RELEASE_MODE = 1001, 1002, 1003
BUILT_IN = "ai"
_PATIENCE, _RETRY = 8.0, 0.5  # s. Requests are repeated, since one sent before discovery ends is lost.


class MotionSwitcher:
    def __init__(self, bus: dds.Bus) -> None:
        self._bus = bus
        self._responses, self._requests = bus.reader(dds.SWITCHER_RESPONSE, depth=16), bus.writer(dds.SWITCHER_REQUEST)

    def mode(self) -> str:
        """The name of the built-in controller that is driving the motors; empty if none is."""
        return str(json.loads(self._call(CHECK_MODE, {}))["name"])

    def release(self) -> None:
        self._switch(RELEASE_MODE, {}, running=False)

    def hand_back(self) -> None:
        self._switch(SELECT_MODE, {"name": BUILT_IN}, running=True)

    def _switch(self, call: int, parameters: dict[str, Any], running: bool) -> None:
        deadline = time.monotonic() + _PATIENCE
        while bool(self.mode()) != running:
            if time.monotonic() > deadline:
                raise GoferError("the built-in controller did not switch: use the remote, or restart the robot")
            self._call(call, parameters)
            time.sleep(_RETRY)

    def _call(self, call: int, parameters: dict[str, Any]) -> str:
        identity, deadline, retry = api.RequestIdentity_(time.monotonic_ns(), call), time.monotonic() + _PATIENCE, 0.0
        header = api.RequestHeader_(identity, api.RequestLease_(0), api.RequestPolicy_(0, False))
        while (now := time.monotonic()) < deadline:
            if now > retry:
                self._requests.write(api.Request_(header, json.dumps(parameters), []))
                retry = now + (_RETRY if call == CHECK_MODE else _PATIENCE)
            self._responses.wait(_RETRY / 5)
            if (response := self._responses.take()) and response.header.identity.id == identity.id:
                if response.header.status.code:
                    raise GoferError(f"the robot's motion switcher refused with code {response.header.status.code}")
                return str(response.data)
        raise GoferError("the robot's motion switcher does not answer: run `gofer doctor`")
