"""VLK's two conditional diffusion models of motion: navigation, and interaction with a box."""
