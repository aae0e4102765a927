"""Recordings, and other people's logs."""
