"""What the console shows and does, and who may."""
