"""The search for a layout, and the proof that there is none."""
