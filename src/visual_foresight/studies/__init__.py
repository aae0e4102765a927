"""Whole pieces of work, made of many measurements."""
