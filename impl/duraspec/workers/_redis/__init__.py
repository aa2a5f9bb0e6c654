"""Messages over Redis Streams. The package `redis` is imported only when a stream is made."""
