"""RunSpec, and the layers and presets that fill it."""
