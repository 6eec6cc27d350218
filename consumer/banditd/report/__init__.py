"""What an experiment's status means, for people. Nothing here reads a service or a clock."""
