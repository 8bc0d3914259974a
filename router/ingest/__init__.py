"""Brings events in: polls the forges, and adds to each event what only a forge's API knows."""
