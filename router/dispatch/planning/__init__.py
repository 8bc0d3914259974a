"""Turns each accepted event into record changes and deliveries."""
