"""All code that uses the Kafka client."""
