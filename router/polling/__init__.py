"""All that asks a forge's API: polls, look-ups and the installing of webhooks."""
