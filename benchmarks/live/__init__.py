"""The worker and its peers, on real Kafka and Redis."""
