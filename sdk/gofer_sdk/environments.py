"""The tasks as Gymnasium environments. Importing this registers them, as `gofer/walk-to-v0` and so on."""

import contextlib
import copy
import string
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.instructions import MAX_STEP_BYTES
from gofer_runtime.planning.progress import PROGRESS_NAMES
from gofer_sdk.api import evaluation_of
from gofer_sdk.evaluation.play import Turns
from gofer_sdk.evaluation.trial import Draw
from gofer_sdk.seeds import Stream
from gofer_sdk.tasks.navigation import ERRANDS, SEARCH_TASKS, Task

_LARGEST_VALUE, _LARGEST_PROGRESS, _OLDEST_IMAGE = 10.0, 100.0, 1.0
_NUMERIC_KEYS = (protocol.IMAGE_AGE, protocol.PROGRESS, protocol.CAMERA, protocol.CAMERA_POSE)
_DEFAULT_BUNDLES = dict.fromkeys(ERRANDS, "fetch") | dict.fromkeys(SEARCH_TASKS, "carry-base")
BASE_OUTCOMES = ("running", "succeeded", "not_found", "blocked")
Observation = dict[str, Any]


class TaskEnv(gymnasium.Env[Observation, dict[str, Any]]):
    """A step is one decision: the observation is a policy's request, and the action is its reply."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 2}  # type: ignore[misc]

    def __init__(
        self, task: str | Draw, like: str = "carry", controller: str = "tracker", render_mode: str | None = None
    ) -> None:
        """The cameras, the action space and the instructions are those of the bundle `like`.

        If that is a base policy, an action may also have an `outcome`, by name or as an index into `BASE_OUTCOMES`,
        and a `memory`, which comes back in the next step's `info`.
        """
        self._evaluation = evaluation_of(like, task, controller, 0, Stream.TRAINING)
        self._stack, self.render_mode = contextlib.ExitStack(), render_mode
        self._turns: Turns | None = None
        manifest = self._evaluation.policy.manifest
        images = {
            key: spaces.Box(0, 255, (each.height, each.width, 3), np.uint8) for key, each in manifest.cameras.items()
        }
        letters = "".join(sorted({*string.ascii_lowercase, *"".join(manifest.instructions)}))
        self.observation_space = spaces.Dict(
            {
                **images,
                protocol.STATE: spaces.Box(-_LARGEST_VALUE, _LARGEST_VALUE, (manifest.space.state_values,)),
                protocol.PROMPT: spaces.Text(max(map(len, manifest.instructions)), charset=letters),
                protocol.IMAGE_AGE: spaces.Box(0, _OLDEST_IMAGE, (1,)),
                protocol.PROGRESS: spaces.Box(-_LARGEST_PROGRESS, _LARGEST_PROGRESS, (len(PROGRESS_NAMES),)),
            }
        )
        chunks = spaces.Box(-_LARGEST_VALUE, _LARGEST_VALUE, (manifest.horizon, manifest.space.values))
        self.action_space = spaces.Dict({"actions": chunks, "done": spaces.Box(0, 1, (1,))})
        if manifest.is_base:
            self.observation_space[protocol.PROMPT] = spaces.Text(MAX_STEP_BYTES, charset=string.printable)
            self.observation_space[protocol.CAMERA] = spaces.Box(-_LARGEST_VALUE, _LARGEST_VALUE, (8,))
            self.observation_space[protocol.CAMERA_POSE] = spaces.Box(-_LARGEST_PROGRESS, _LARGEST_PROGRESS, (7,))
            self.action_space["outcome"] = spaces.Discrete(len(BASE_OUTCOMES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        evaluation = self._evaluation
        trial, rng = evaluation.trial(int(self.np_random.integers(2**63)))
        self._turns = Turns(trial, rng, evaluation.controller, evaluation.policy.manifest, self._stack)
        self._turns.advance()
        return self._observe(self._turns.request), {}

    def step(self, action: dict[str, Any]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if (turns := self._turns) is None:
            raise GoferError("no episode is under way: call reset()")
        outcome = action.get("outcome")
        if isinstance(outcome, int | np.integer):
            outcome = BASE_OUTCOMES[outcome]
        done = float(np.ravel(action.get("done", 0))[0])
        actions = np.asarray(action["actions"], np.float32)
        turns.answer(actions, done, outcome=outcome, memory=action.get(protocol.MEMORY))
        if turns.advance():
            info = {key: value for key, value in turns.request.items() if key == protocol.MEMORY}
            return self._observe(turns.request), 0.0, False, False, info
        self._turns, failure = None, turns.play.failure()
        is_cut_short = failure is not None and turns.play.is_out_of_time
        return self._observe(turns.request), float(not failure), not is_cut_short, is_cut_short, {"failure": failure}

    def render(self) -> Any:
        """What the head camera saw at the last decision."""
        return self._picture.copy() if self.render_mode else None

    def close(self) -> None:
        self._stack.close()
        self._turns = None

    def _observe(self, request: dict[str, Any]) -> Observation:
        observation = {key: copy.deepcopy(value) for key, value in request.items() if key != protocol.MEMORY}
        self._picture: Array = observation[protocol.IMAGE]
        return observation | {key: np.array(request[key], "f4", ndmin=1) for key in _NUMERIC_KEYS if key in request}


for _task in Task:
    _defaults = {"task": _task.value, "like": _DEFAULT_BUNDLES.get(_task, "carry")}
    gymnasium.register(f"gofer/{_task}-v0", "gofer_sdk.environments:TaskEnv", kwargs=_defaults)
