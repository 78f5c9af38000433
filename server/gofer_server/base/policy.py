"""A base policy: perceive, update the memory, choose a guidance, and sample the chunk that follows it."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array, Record
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.free_text import Action, parse_step
from gofer_runtime.planning.outcome import Outcome
from gofer_server.backends import CPU, Inputs, Options
from gofer_server.base import occupancy, targets
from gofer_server.base.guidance import Guidance
from gofer_server.base.memory import load_memory, serialize_memory
from gofer_server.base.navigator import Decision, Navigator, decide_turn
from gofer_server.base.networks import BaseNetworks, Perception
from gofer_server.base.request import BaseRequest, parse_request
from gofer_server.batching import Batcher, QueueLimits

_TURN_ANGLES = {Action.TURN_LEFT: math.pi / 2, Action.TURN_RIGHT: -math.pi / 2, Action.TURN_AROUND: math.pi}


class BasePolicy:
    def __init__(self, bundle: Bundle[PolicyManifest], options: Options, limits: QueueLimits) -> None:
        if options.backend != CPU:
            raise GoferError(f"a base policy's int8 encoder runs on the CPU: pass --backend {CPU}")
        self.manifest = bundle.manifest
        self.rng = np.random.default_rng()
        self.networks = BaseNetworks(bundle, options.threads)
        self._batcher = Batcher({1: self._perceive_batch}, limits)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"manifest": self.manifest.model_dump(exclude_none=True)}

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Answers one request. docs/serving.md lists the keys of both."""
        request = parse_request(observation, self.manifest)
        step = parse_step(request.prompt)
        memory = load_memory(observation.get(protocol.MEMORY), request.prompt)
        is_walk = step.action is Action.WALK_TO
        inputs = {
            "image": request.image,
            "ray_features": request.view.compute_ray_features(),
            "query": self.networks.encoder.encode_text(step.target if is_walk else "floor"),
        }
        outputs, perception_seconds = self._batcher.run(inputs)
        perception = Perception(*outputs)

        if is_walk:
            decision = _decide_walk(memory, request, perception)
        elif step.action is Action.STOP:
            decision = Decision(Guidance(), Outcome.SUCCEEDED)
        else:
            decision = decide_turn(_TURN_ANGLES[step.action], request.heading)
        flow_start = time.monotonic()
        actions = self.networks.sample_chunk(request.state, decision.guidance, self.rng)
        network_seconds = perception_seconds + time.monotonic() - flow_start
        if not np.isfinite(actions).all():
            raise GoferError("the network's answer is not finite: check the state's units")
        return {
            "actions": actions,
            "done": float(decision.outcome is not Outcome.RUNNING),
            "outcome": decision.outcome.value,
            "detection": describe_detection(perception) if is_walk else None,
            "free_floor": occupancy.trace_free_floor(perception.class_probabilities),
            protocol.MEMORY: serialize_memory(memory),
            "server_timing": {"infer_ms": 1000 * network_seconds},
        }

    def _perceive_batch(self, inputs: Inputs) -> Sequence[Array]:
        """A batch is always one request, since the encoder is bound by arithmetic and gains nothing from more."""
        return [output[None] for output in self.networks.perceive(**inputs)]


def _decide_walk(memory: Record, request: BaseRequest, perception: Perception) -> Decision:
    occupancy.integrate_view(memory, request.view, perception.class_probabilities)
    targets.integrate_detections(
        memory,
        request.view,
        perception.class_probabilities,
        perception.ranges,
        perception.boxes,
        perception.probabilities,
    )
    return Navigator(memory, request.position, request.heading, request.camera).decide()


def describe_detection(perception: Perception) -> dict[str, Any] | None:
    """Returns the reply's `detection`: the most probable box of `perception`, or None if none is credible."""
    best = perception.probabilities.argmax()
    if perception.probabilities[best] < targets.MIN_PROBABILITY:
        return None
    return {"score": float(perception.probabilities[best]), "box": perception.boxes[best].tolist()}
