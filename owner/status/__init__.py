"""What `status` finds."""
