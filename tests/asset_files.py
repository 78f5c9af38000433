"""A small asset directory whose contents are known."""

import cv2
import numpy as np
import trimesh

SIZES = {  # x, y and z in m; a model's front faces -y
    "sofa": (1.8, 0.8, 0.8),
    "chair": (0.45, 0.45, 0.9),
    "table": (1.2, 0.8, 0.74),
    "cabinet": (0.9, 0.4, 0.8),
    "bin": (0.3, 0.3, 0.5),
    "mug": (0.08, 0.08, 0.1),
}


def write_box_mesh(path, size, up_axis=2, colour=(200, 30, 30)):
    """Writes a GLB box of `size` that stands on the origin along `up_axis`."""
    mesh = trimesh.creation.box(size)
    mesh.apply_translation(np.eye(3)[up_axis] * size[up_axis] / 2)
    mesh.visual = trimesh.visual.TextureVisuals(material=trimesh.visual.material.PBRMaterial(baseColorFactor=colour))
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)


def write_assets(directory, texture_count=4):
    """Writes a box for each of `SIZES`, and textures of noise, with no index.csv. Returns `directory`."""
    for category, size in SIZES.items():
        write_box_mesh(directory / "meshes" / category / "model.glb", size)
    (directory / "textures/floor").mkdir(parents=True)
    for index in range(texture_count):
        pixels = np.random.default_rng(index).integers(60, 220, (8, 8, 3), np.uint8)
        cv2.imwrite(str(directory / f"textures/floor/{index}.png"), pixels)
    return directory
