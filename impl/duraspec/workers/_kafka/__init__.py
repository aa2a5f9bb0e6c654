"""Messages over Kafka. The package `confluent_kafka` is imported only when a topic is made."""
