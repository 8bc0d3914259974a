"""Work-item records on disk. Usable as a library; imports nothing from `router`."""
