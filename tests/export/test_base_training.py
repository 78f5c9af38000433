"""`gofer train base` and the export of its checkpoint, at a tiny size."""

import numpy as np
import pytest

from asset_files import write_assets
from gofer_runtime import protocol
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.planning.kinematic import RATE
from gofer_sdk import checkpoints
from gofer_sdk.api import load_policy
from gofer_sdk.base.gait_samples import generate_gait_samples
from gofer_server.base.guidance import MAX_SPEED
from support import gofer, refusal, walking_chunk


def test_gait_samples_move_toward_their_waypoint_within_the_speed_limit(rng):
    samples = generate_gait_samples(rng, 400)
    waypoint_x, _, heading_change, speed_limit, _ = samples["guidance"].T
    final_velocities = RATE * samples["chunk"][:, -8:, :3].mean(axis=1)
    assert final_velocities[(waypoint_x > 0.8) & (speed_limit > 0.4), 0].min() > 0.15
    assert final_velocities[heading_change > 1.2, 2].min() > 0.4
    assert final_velocities[:, 0].max() < MAX_SPEED + 0.1


def test_fine_tuning_changes_only_the_perception_and_exports_a_bundle_that_answers(frozen_encoder, scene, tmp_path):
    run_directory = tmp_path / "run"
    report = gofer(
        *("train", "base", "--from", "carry-base", "--out", run_directory, "--workers", 1),
        *("--assets", write_assets(tmp_path / "assets", texture_count=12), "--scene", scene.folder),
        *("--views", 1, "--flow-steps", 0, "--perception-steps", 2, "--batch-size", 2),
    )
    assert report["free_called_occupied"] < 0.5
    shipped = checkpoints.owned_by(SHIPPED / "carry-base", "model")
    trained = checkpoints.owned_by(run_directory, "model")
    changed = {name.split(".")[0] for name, values in trained.items() if not values.equal(shipped[name].to(values))}
    assert changed == {"perception"}

    gofer("export", run_directory, "--out", tmp_path / "bundle")
    request = {
        protocol.IMAGE: np.zeros((376, 672, 3), np.uint8),
        protocol.STATE: walking_chunk((0, 0, 0))[0],
        protocol.PROMPT: "turn left",
    }
    assert load_policy(tmp_path / "bundle", seed=0).infer(request)["actions"][:, 2].sum() == pytest.approx(
        0.65, abs=0.15
    )


def test_a_run_with_an_untrained_stage_is_not_exported(tmp_path):
    gofer("train", "base", "--out", tmp_path / "run", "--flow-steps", 1, "--perception-steps", 0, "--workers", 1)
    assert "not fully trained" in refusal("export", tmp_path / "run", "--out", tmp_path / "bundle")


def test_training_names_what_is_missing_or_wrong(tmp_path):
    assert "--assets" in refusal("train", "base", "--out", tmp_path)
    assert "not a base policy" in refusal(
        "train", "base", "--out", tmp_path, "--from", "carry", "--perception-steps", 0
    )
