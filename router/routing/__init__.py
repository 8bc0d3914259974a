"""Who owns an event, which conversation hears it, and what it changes. Pure: no I/O."""
