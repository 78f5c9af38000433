import cv2
import numpy as np
import pytest

from gofer_runtime.planning.frames import SLOTS, FrameIntake, choose, sharpness
from gofer_runtime.planning.images import prepare_image


def buffer_of(timed_images):
    intake = FrameIntake(16, 16)
    frames, count = np.zeros(SLOTS, intake.frame.dtype), 0
    for time, image in timed_images:
        if intake.take(time, image):
            frames[count % SLOTS] = intake.frame
            count += 1
    return frames


def test_scores_and_choices_equal_opencvs_on_real_handheld_video(shared):
    images = [
        cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in sorted((shared / "data/video/handheld").glob("*.jpg"))
    ]
    laplacians = [cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_64F) for image in images]
    scores = np.array([laplacian[1:-1, 1:-1].var() for laplacian in laplacians])
    assert [sharpness(image) for image in images] == pytest.approx(scores, rel=1e-9)
    assert scores[88 - 33] > 2 * scores[81 - 33]
    for last in range(9, len(images), 8):
        frames = buffer_of((index / 30, image) for index, image in enumerate(images[: last + 1]))
        chosen = frames[choose(frames, last / 30 + 0.001, False)]
        assert round(chosen["time"] * 30) == last - 8 + scores[last - 8 : last + 1].argmax()


def test_fault_5_a_very_sharp_frame_expires_even_if_the_camera_repeats_it(rng):
    sharp, soft = rng.integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    frames = buffer_of([(0.0, sharp), (0.1, soft // 8), *((time, sharp) for time in np.arange(0.15, 1, 0.03))])
    assert frames[choose(frames, 0.29, False)]["time"] == 0.0
    assert frames[choose(frames, 0.31, False)]["time"] == 0.1
    assert choose(frames, 0.41, False) == -1


def test_a_covered_lens_gives_no_frame():
    assert choose(buffer_of([(0.0, np.zeros((32, 32, 3), np.uint8))]), 0.1, False) == -1


@pytest.mark.parametrize("size", [(336, 188), (672, 376), (1280, 720), (2208, 1242)])
def test_any_resolution_of_one_scene_is_prepared_alike(size, rng):
    scene = cv2.resize(rng.integers(256, size=(18, 32, 3), dtype=np.uint8), (4416, 2484), interpolation=cv2.INTER_CUBIC)
    expected = cv2.resize(scene, (224, 128), interpolation=cv2.INTER_AREA)
    prepared = prepare_image(cv2.resize(scene, size, interpolation=cv2.INTER_AREA), 224, 128)
    assert np.abs(prepared.astype(int) - expected).mean() < 1.5
