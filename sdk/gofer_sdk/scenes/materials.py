"""Random materials for floors, rugs, walls and furniture."""

import colorsys
import math
from dataclasses import replace

import cv2
import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.surfaces import WHITE, Material, Texture

_IMAGE_SIDE = 256  # px, of rugs and pictures


class MaterialSampler:
    """Samples the materials of one room. Many are close to the floor's colour, so colour does not reveal the floor."""

    def __init__(self, rng: np.random.Generator, library: AssetLibrary) -> None:
        self._rng = rng
        self._library = library
        self.floor = self._sample_floor()
        self._floor_colour_probability = rng.choice((0.05, 0.25, 0.6))

    def sample_wall(self) -> Material:
        rng = self._rng
        if rng.random() < 0.65:
            material = self._sample_plain(_sample_pale_colour(rng) if rng.random() < 0.75 else sample_colour(rng))
        else:
            material = self._sample_textured("wall")
        return self._match_floor(material)

    def sample_trim(self) -> Material:
        """For skirting boards, doors and frames."""
        if self._rng.random() < 0.5:
            return self._match_floor(Material(_sample_pale_colour(self._rng)))
        return self.sample_furniture()

    def sample_furniture(self) -> Material:
        rng = self._rng
        if rng.random() < 0.45:
            return self._match_floor(self._sample_plain(sample_colour(rng)))
        material = self._sample_textured("wood", "fabric", "other")
        return self._match_floor(replace(material, tile_size=rng.uniform(0.3, 1.2)))

    def recolour_material(self, material: Material) -> Material:
        """Returns `material` with its texture's pattern, in another mean colour."""
        recoloured = replace(material, colour=sample_colour(self._rng), contrast=self._rng.uniform(0.3, 0.9))
        return self._match_floor(recoloured)

    def sample_rug(self) -> Material:
        """Returns a material that covers a quad's UVs once."""
        rng = self._rng
        fabric = self._sample_textured("fabric") if rng.random() < 0.6 else self._sample_plain(sample_colour(rng))
        fabric = self._match_floor(replace(fabric, tile_size=rng.uniform(0.2, 1), tile_angle=0.0))
        uvs = np.moveaxis(np.indices((_IMAGE_SIDE, _IMAGE_SIDE)), 0, -1) / _IMAGE_SIDE
        image = fabric.sample_albedo(uvs)
        if rng.random() < 0.55:
            image += rng.uniform(0.25, 0.9) * _sample_pattern(rng)[..., None] * (sample_colour(rng) - image)
        edge_distances = 0.5 - np.abs(uvs - 0.5).max(axis=-1)
        for border_width in np.sort(rng.uniform(0.015, 0.14, rng.choice(4, p=(0.45, 0.25, 0.15, 0.15))))[::-1]:
            is_border = edge_distances < border_width
            image[is_border] = 0.3 * image[is_border] + 0.7 * sample_colour(rng)
        return _convert_image(image)

    def sample_picture(self) -> Material:
        """Returns an abstract picture that covers a quad's UVs once."""
        rng = self._rng
        cell_count = rng.integers(2, 7)
        cells = np.array([sample_colour(rng) for _ in range(cell_count**2)]).reshape(cell_count, cell_count, 3)
        interpolation = cv2.INTER_NEAREST if rng.random() < 0.3 else cv2.INTER_CUBIC
        return _convert_image(cv2.resize(cells, (64, 64), interpolation=interpolation))

    def _sample_floor(self) -> Material:
        rng = self._rng
        style = rng.random()
        if style < 0.3:
            material = self._sample_plain(_sample_pale_colour(rng) * rng.choice((1.0, 1.0, 0.75, 0.55, 0.25)))
        elif style < 0.36:
            material = self._sample_plain(sample_colour(rng))
        elif style < 0.85:
            material = self._sample_textured("floor", "wood")
        else:
            material = self._sample_textured()
        if rng.random() < 0.2:
            material = _add_joints(rng, material)
        angle = rng.uniform(0, math.tau) if rng.random() < 0.3 else rng.integers(4) * math.pi / 2
        reflectance = rng.uniform(0.03, 0.25) if rng.random() < 0.5 else 0.0
        return replace(material, tile_angle=angle, reflectance=reflectance)

    def _sample_textured(self, *categories: str) -> Material:
        rng = self._rng
        texture = self._library.sample_texture(rng, *categories)
        if texture is None:
            return Material(sample_colour(rng))
        colour = texture.mean * rng.uniform(0.75, 1.45) * rng.uniform(0.94, 1.06, 3)
        if rng.random() < 0.3:
            colour = colour + rng.uniform(0.4, 1) * (sample_colour(rng) - colour)
        tile_size = math.exp(rng.uniform(math.log(0.5), math.log(2.8)))
        return Material(colour.clip(0.04, 0.92), texture, rng.uniform(0.35, 1.3), tile_size)

    def _sample_plain(self, colour: Array) -> Material:
        """With a faint texture, as paint and plastic have."""
        texture = self._library.sample_texture(self._rng) or WHITE
        return Material(colour, texture, self._rng.uniform(0, 0.12), self._rng.uniform(0.5, 3))

    def _match_floor(self, material: Material) -> Material:
        if self._rng.random() >= self._floor_colour_probability:
            return material
        colour = self.floor.colour * self._rng.uniform(0.85, 1.15) + self._rng.uniform(-0.02, 0.02, 3)
        return replace(material, colour=colour.clip(0.03, 0.95))


def sample_colour(rng: np.random.Generator) -> Array:
    """Returns an sRGB colour as homes have them: mostly neutral or warm, and sometimes saturated."""
    hue = rng.uniform(0.04, 0.13) if rng.random() < 0.5 else rng.random()
    return np.array(colorsys.hsv_to_rgb(hue, 0.75 * rng.random() ** 2, rng.uniform(0.12, 0.95)))


def _sample_pale_colour(rng: np.random.Generator) -> Array:
    hue = rng.uniform(0.06, 0.16) if rng.random() < 0.7 else rng.random()
    return np.array(colorsys.hsv_to_rgb(hue, 0.22 * rng.random() ** 2, rng.uniform(0.72, 0.95)))


def _sample_pattern(rng: np.random.Generator) -> Array:
    """Returns a mask from 0 to 1 of stripes, checks, diamonds, blotches or a symmetric ornament."""
    u, v = np.indices((_IMAGE_SIDE, _IMAGE_SIDE)) / _IMAGE_SIDE * math.tau * rng.integers(3, 16)
    noise = rng.standard_normal((rng.integers(4, 28),) * 2)
    match rng.integers(5):
        case 0:
            field = np.sin(u) + rng.uniform(-0.7, 0.7)
        case 1:
            field = np.sin(u) * np.sin(v)
        case 2:
            field = 0.35 - np.abs(np.cos(u) + np.cos(v))
        case 3:
            field = 0.15 * cv2.resize(noise, u.shape, interpolation=cv2.INTER_CUBIC)
        case _:
            mirrored = np.pad(noise, (0, len(noise)), mode="symmetric")
            field = cv2.resize(mirrored, u.shape, interpolation=cv2.INTER_CUBIC)
    return np.clip(0.5 + 3 * field, 0, 1)


def _add_joints(rng: np.random.Generator, material: Material) -> Material:
    """Divides `material` into tiles or planks, each of a slightly different shade."""
    uvs = np.moveaxis(np.indices((_IMAGE_SIDE, _IMAGE_SIDE)), 0, -1) / _IMAGE_SIDE
    image = replace(material, tile_size=None).sample_albedo(uvs)
    counts = ((2, 2), (4, 4), (2, 4), (8, 1))[rng.integers(4)]
    shades = rng.normal(1, rng.uniform(0, 0.06), counts)
    image *= cv2.resize(shades, image.shape[:2], interpolation=cv2.INTER_NEAREST)[..., None]
    is_joint = (uvs * counts % 1 / counts < rng.integers(1, 3) / _IMAGE_SIDE).any(axis=-1)
    image[is_joint] *= rng.choice((0.5, 0.7, 0.85, 1.3))
    return replace(_convert_image(image), tile_size=rng.uniform(0.9, 2.0))


def _convert_image(image: Array) -> Material:
    texture = Texture((255 * image.clip(0, 1)).astype(np.uint8))
    return Material(texture.mean, texture)
