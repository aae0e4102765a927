"""Networks that predict the next frame."""
