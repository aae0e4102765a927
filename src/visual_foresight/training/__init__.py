"""Training agents and predictors, and calibrating guards."""
