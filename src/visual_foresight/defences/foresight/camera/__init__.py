"""Finding, naming and repairing the faults of a camera."""
