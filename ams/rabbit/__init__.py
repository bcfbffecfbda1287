"""The transport over RabbitMQ. Only a process that has a broker imports this, and pika."""
