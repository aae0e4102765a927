"""The paper's study, its baselines and the DQN trainer."""
