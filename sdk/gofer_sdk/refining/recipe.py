"""The settings of a run of Flow-GRPO."""

from dataclasses import dataclass

from gofer_sdk.refining.sampler import ANY, NoisySampler


@dataclass(frozen=True, kw_only=True)
class GrpoRecipe:
    seed: int = 0
    groups: int = 12
    group_size: int = 8
    noise_level: float = 0.7
    every_step: bool = False
    # Later steps turn early noise into another likely chunk. The last step's noise only shakes the robot, and its
    # gradient is ten times as large, so it would drown theirs.
    scored_steps: int = 2
    rate: float = 5e-5
    kl_weight: float = 0.0
    batch: int = 512  # decisions
    passes: int = 2
    kept_starts: int = 12  # of each task that is to stay as it is
    keep_weight: float = 0.2
    validate_every: int = 10  # updates
    validation_starts: int = 100

    def sampler(self, steps: int) -> NoisySampler:
        return NoisySampler(
            steps=steps, noise_level=self.noise_level, every_step=self.every_step, scored_steps=self.scored_steps
        )


PRESETS = {
    "compact": GrpoRecipe(),
    "paper": GrpoRecipe(groups=32, rate=5e-6, scored_steps=ANY),
    "paper-named": GrpoRecipe(groups=64, rate=5e-6, scored_steps=ANY, kl_weight=0.01),
}
