"""History, detectors, recoveries, thresholds and the guard file."""
