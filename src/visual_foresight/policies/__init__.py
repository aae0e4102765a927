"""Policy networks and their loaders."""
