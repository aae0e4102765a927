"""Perturbations and their schedules. They may look into a guard; a guard never knows of them."""
