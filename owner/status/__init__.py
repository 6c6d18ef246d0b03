"""What `status` and `doctor` find."""
