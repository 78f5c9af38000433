"""FetchMan's world: houses, the things in them, and how those are grasped and seen."""
