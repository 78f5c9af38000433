"""The real G1, over DDS. Only `codec` imports without the `unitree` extra."""
