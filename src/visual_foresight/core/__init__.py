"""The protocols, the spec, files and errors."""
