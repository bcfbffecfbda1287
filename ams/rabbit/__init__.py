"""The transport over RabbitMQ. A rank uses only `address` and `spool`, and never loads pika."""
