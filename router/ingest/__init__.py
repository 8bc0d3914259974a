"""Brings events in: receives webhooks, polls the forges, and adds to each event what only a forge's API knows."""
