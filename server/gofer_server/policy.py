"""A policy bundle: from an observation in openpi's keys to a chunk."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import PolicyManifest
from gofer_runtime.instructions import Instructions
from gofer_runtime.planning.progress import PROGRESS_NAMES
from gofer_server.backends import Options, Run
from gofer_server.batching import Batcher, QueueLimits
from gofer_server.network import load_network
from gofer_server.observations import check_keys, read_image, read_numbers


class Policy(Protocol):
    manifest: PolicyManifest
    rng: np.random.Generator  # of the flow's noise

    @property
    def metadata(self) -> dict[str, Any]: ...

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]: ...


class BundlePolicy:
    def __init__(
        self, bundle: Bundle[PolicyManifest], calls: Mapping[int, Run] | None = None, limits: QueueLimits | None = None
    ) -> None:
        """`calls` come from `load_network`. Without them it runs on one core of the CPU."""
        self.manifest = bundle.manifest
        self.instructions = Instructions(self.manifest.instructions)
        self.rng = np.random.default_rng()
        self._batcher = Batcher(calls or load_network(bundle, Options()), limits or QueueLimits())
        self._noise_shape = bundle.arrays(str(self.manifest.golden))["noise"].shape

    @property
    def metadata(self) -> dict[str, Any]:
        return {"manifest": self.manifest.model_dump(exclude_none=True)}

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        (actions, done), seconds = self._batcher.run(self.network_inputs(observation))
        if not math.isfinite(actions.sum() + done.item()):
            raise GoferError("the network's answer is not finite: check the state's units, or use an fp32 bundle")
        return {"actions": actions, "done": done.item(), "server_timing": {"infer_ms": 1000 * seconds}}

    def network_inputs(self, observation: dict[str, Any]) -> dict[str, Array]:
        cameras = self.manifest.cameras
        check_keys(observation, (*cameras, protocol.STATE, protocol.PROMPT), (protocol.IMAGE_AGE, protocol.PROGRESS))
        return {
            "images": np.array([[read_image(observation, key, camera) for key, camera in cameras.items()]]),
            "instruction": np.array([self.instructions.index(observation[protocol.PROMPT])]),
            "state": read_numbers(observation, protocol.STATE, self.manifest.space.state_values),
            "image_age": read_numbers(observation, protocol.IMAGE_AGE, 1),
            "progress": read_numbers(observation, protocol.PROGRESS, len(PROGRESS_NAMES)),
            "noise": self.rng.standard_normal(self._noise_shape, np.float32),
        }


def open_policy(
    bundle: Bundle[PolicyManifest], options: Options | None = None, limits: QueueLimits | None = None
) -> Policy:
    """Loads the policy of `bundle`, whatever its preset. Without `options` it runs on one CPU core."""
    options = options or Options()
    if not bundle.manifest.is_base:
        return BundlePolicy(bundle, load_network(bundle, options), limits)
    from gofer_server.base.policy import BasePolicy  # the other presets do not wait for its libraries to load

    return BasePolicy(bundle, options, limits or QueueLimits())
