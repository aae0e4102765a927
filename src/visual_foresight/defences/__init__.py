"""The cheap baselines, users' own defences, and the guard."""
