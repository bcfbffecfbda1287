"""A private RabbitMQ, and watching the messages of any broker."""
