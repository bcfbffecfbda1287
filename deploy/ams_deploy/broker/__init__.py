"""Runs a private RabbitMQ, and describes the messages of any broker."""
