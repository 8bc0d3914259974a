"""What `router serve` listens with."""
