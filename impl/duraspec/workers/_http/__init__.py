"""Messages over HTTP: webhooks, and signed messages between services."""
