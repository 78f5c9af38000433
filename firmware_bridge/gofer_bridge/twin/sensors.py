"""What a G1's sensors would say of a simulated state. The sizes are assumptions: none was measured on a robot."""

import numpy as np

from gofer_bridge.compiled import Array, Record, kernel
from gofer_bridge.robot.description import JOINT_COUNT
from gofer_bridge.spatial import from_euler, multiply, put, quaternion_at

# Standard deviations of the white noise on each reading.
TILT_NOISE = 0.001  # rad
GYRO_NOISE = 0.01  # rad/s
ACCELEROMETER_NOISE = 0.1  # m/s^2
ANGLE_NOISE = 0.0005  # rad
SPEED_NOISE = 0.05  # rad/s
TORQUE_NOISE = 0.5  # Nm
NOISE_DRAWS = 9 + 3 * JOINT_COUNT

# Standard deviations of the errors that stay for a whole run.
TILT_BIAS = 0.005  # rad
YAW_DRIFT = 0.0005  # rad/s, 1.7 degrees a minute
GYRO_BIAS = 0.003  # rad/s
ACCELEROMETER_BIAS = 0.05  # m/s^2
ANGLE_BIAS = 0.003  # rad

BIASES = np.dtype(
    [
        ("tilt", "f8", 2),
        ("yaw", "f8"),
        ("yaw_drift", "f8"),
        ("gyro", "f8", 3),
        ("accelerometer", "f8", 3),
        ("joints", "f8", JOINT_COUNT),
    ]
)


def draw_biases(rng: np.random.Generator, count: int) -> Array:
    biases = np.zeros(count, BIASES)
    sizes = {"tilt": TILT_BIAS, "yaw_drift": YAW_DRIFT, "gyro": GYRO_BIAS, "accelerometer": ACCELEROMETER_BIAS}
    for name, size in (sizes | {"joints": ANGLE_BIAS}).items():
        biases[name] = rng.normal(0, size, biases[name].shape)
    biases["yaw"] = rng.uniform(-np.pi, np.pi, count)
    return biases


@kernel
def sense(
    elapsed: float,
    qpos: Array,
    qvel: Array,
    acceleration: Array,
    torques: Array,
    biases: Record,
    noise: Array,
    state: Record,
) -> None:
    """Fill the IMU and motor fields of a `STATE`. `noise` holds `NOISE_DRAWS` standard normal numbers."""
    heading_error = from_euler(0.0, 0.0, biases.yaw + biases.yaw_drift * elapsed)
    mounting_error = from_euler(biases.tilt[0] + TILT_NOISE * noise[0], biases.tilt[1] + TILT_NOISE * noise[1], 0.0)
    put(state.orientation, 0, multiply(heading_error, multiply(quaternion_at(qpos, 3), mounting_error)))
    for i in range(3):
        state.gyro[i] = qvel[3 + i] + biases.gyro[i] + GYRO_NOISE * noise[3 + i]
        state.accelerometer[i] = acceleration[i] + biases.accelerometer[i] + ACCELEROMETER_NOISE * noise[6 + i]
    for i in range(JOINT_COUNT):
        state.joints[i] = qpos[7 + i] + biases.joints[i] + ANGLE_NOISE * noise[9 + 3 * i]
        state.speeds[i] = qvel[6 + i] + SPEED_NOISE * noise[10 + 3 * i]
        state.torques[i] = torques[i] + TORQUE_NOISE * noise[11 + 3 * i]
