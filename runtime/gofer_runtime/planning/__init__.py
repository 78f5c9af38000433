"""From frames and chunks to the tracker's reference: plain objects with no I/O and no clock."""
