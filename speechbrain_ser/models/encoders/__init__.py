"""Speech and text encoders."""
