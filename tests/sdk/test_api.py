"""The Python API, through the manual's own examples, and the Gymnasium environments."""

import re
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from gofer_bridge.cameras.settings import load_cameras
from gofer_bridge.cameras.sources import RealCamera
from gofer_sdk import api
from gofer_sdk.environments import TaskEnv
from gofer_sdk.tasks.navigation import SEARCH_TASKS, Task

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)
(CAMERA,) = (example for example in EXAMPLES if "def frames" in example)


@pytest.mark.parametrize(
    "example", [each for each in EXAMPLES if each != CAMERA], ids=["policy", "twin", "task", "camera"]
)
def test_an_example_holds(example, tmp_path):
    assert "assert" in example
    (tmp_path / "example.py").write_text(example)
    runpy.run_path(tmp_path / "example.py")


def test_the_example_of_a_source_is_a_camera_and_a_wrong_one_is_told_why(tmp_path):
    (tmp_path / "cameras.toml").write_text('[head]\nsource = "my caméra.py"')
    settings, script = load_cameras(tmp_path / "cameras.toml")["head"], tmp_path / "my caméra.py"
    script.write_text(CAMERA)
    assert RealCamera(settings).capture()[1].shape == (376, 672, 3)
    for wrong, cause in (
        (CAMERA.replace("def frames", "def f"), "must define"),
        (CAMERA.replace("uint8", "int64"), "uint8"),
    ):
        script.write_text(wrong)
        with pytest.raises(api.GoferError, match=cause):
            RealCamera(settings).read()


@pytest.mark.parametrize("task", [task for task in Task if task not in SEARCH_TASKS])
def test_each_task_passes_gymnasiums_checker(task):
    with gymnasium.make(f"gofer/{task}-v0", render_mode="rgb_array") as environment:
        check_env(environment.unwrapped)


def test_environments_that_take_turns_see_what_each_would_alone():
    policies = {name: api.load_policy(name) for name in ("carry", "fetch")}
    runs = [("walk-to", "carry", 1), ("walk-to", "carry", 2), ("pick", "fetch", 1), ("pick", "fetch", 2)]

    def observations(task, like, seed):
        with TaskEnv(task, like) as environment:
            yield (observation := environment.reset(seed=seed)[0])
            for _ in range(2):
                policies[like].rng = np.random.default_rng(0)
                yield (observation := environment.step(policies[like].infer(observation))[0])

    alone = [tuple(observations(*run)) for run in runs]
    together = list(zip(*zip(*(observations(*run) for run in runs), strict=True), strict=True))
    assert data_equivalence(tuple(alone), tuple(together), exact=True)


def test_an_episode_that_runs_out_of_time_is_truncated_and_takes_no_more_steps():
    policy = api.load_policy("carry")
    with TaskEnv(lambda rng: api.RoomTrial(api.episode_for("turn around", rng), time_limit=0.3)) as environment:
        reply = policy.infer(environment.reset(seed=0)[0])
        assert environment.step(reply)[1:] == (0, False, True, {"failure": "never finished"})
        with pytest.raises(api.GoferError, match="call reset"):
            environment.step(reply)


def test_a_misspelt_task_names_the_nearest():
    with pytest.raises(api.GoferError, match="nearest is put-floor"):
        api.evaluate("carry", "put_flor", 1)
