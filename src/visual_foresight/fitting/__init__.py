"""From play or logs to a calibrated guard."""
