"""Environments and their preprocessing."""
