"""The closed loop, and what is measured in it."""
