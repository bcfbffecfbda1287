"""A node's link to the broker: one process that speaks AMQP for all of a user's ranks there."""
