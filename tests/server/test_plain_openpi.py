import json
import math
import time

from gofer_server.policy import BundlePolicy
from serving import plain_server
from support import refusal

KEYS = {
    "observation/image": "head",
    "observation/state": "proprio",
    "observation/progress": "odometry",
    "observation/image_age": None,
    "actions": "chunk",
}


def test_the_daemon_turns_the_twin_from_a_plain_server_with_other_keys_and_a_clock_an_hour_off(carry, start, tmp_path):
    policy, seen = BundlePolicy(carry), set()

    def infer(request):
        seen.update(request)
        reply = policy.infer({ours: request[name] for ours, name in KEYS.items() if name in request} | request)
        clock = time.monotonic() + 3600
        return {"chunk": reply["actions"], "done": reply["done"], "timestamp": clock, "server_timing": clock}

    fields = carry.manifest.model_dump(include={"description", "joint_names", "cameras", "instructions"})
    (tmp_path / "policy.json").write_text(json.dumps(fields | {"keys": KEYS}))
    (tmp_path / "typo.json").write_text(json.dumps(fields | {"keys": {"image": "head"}}))
    with plain_server(infer) as url:
        assert "--manifest" in refusal("run", "--robot", "sim", "--server", url)
        assert "keys has 'image'" in refusal(
            "run", "--robot", "sim", "--server", url, "--manifest", tmp_path / "typo.json"
        )
        daemon = start("--server", url, "--manifest", tmp_path / "policy.json")
        before = daemon.until_state("stand")["yaw"]
        daemon.ctl("say", "turn around")
        after = daemon.until(lambda status: status["done"])["yaw"]
    assert math.cos(after - before) < math.cos(math.radians(150))
    assert seen == {"head", "proprio", "odometry", "prompt"}
