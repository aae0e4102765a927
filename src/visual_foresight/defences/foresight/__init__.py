"""The guard: restoration, detection, thresholds and its file."""
