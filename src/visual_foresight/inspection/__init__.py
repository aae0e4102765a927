"""The scan of a robot's dataset that needs no guard. It learns what is normal from the dataset itself."""
