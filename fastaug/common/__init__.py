"""What every layer may use. It knows nothing of images or training."""
