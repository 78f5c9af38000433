"""Where houses come from, and which of their things are fetched."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_sdk.houses.generated import generated_house
from gofer_sdk.houses.house import House
from gofer_sdk.houses.molmospaces import MolmoSpaces
from gofer_sdk.houses.things import THINGS
from gofer_sdk.scenes.assets import AssetLibrary


@dataclass(frozen=True)
class Supply:
    kinds: tuple[str, ...]  # one that is named twice is fetched twice as often
    loaded: MolmoSpaces | None = None
    assets: AssetLibrary | None = None  # furnishes generated houses, and textures any

    def __call__(self, rng: np.random.Generator) -> House:
        return self.loaded(rng) if self.loaded else generated_house(self.kinds, rng, self.assets)


def open_supply(named: str, folder: Path | None = None, assets: AssetLibrary | None = None) -> Supply:
    """`named` is `all`, or kinds with commas between."""
    loaded = MolmoSpaces(folder) if folder else None
    known = loaded.kinds() if loaded else list(THINGS)
    kinds = tuple(known if named.lower() == "all" else map(str.strip, named.lower().split(",")))
    if not kinds or not set(kinds) <= set(known):
        raise GoferError(f"--fetch takes `all`, or some of {','.join(known) or 'the free objects'}; not {named!r}")
    return Supply(kinds, loaded, assets)
