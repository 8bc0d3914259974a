"""Many seats behind one webhook URL, joined through NATS JetStream. Imported only under `[cluster]`."""
