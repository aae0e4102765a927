"""Perturbations and their schedules. They know the protocols, and no defence's own fields."""
