"""Traffic drawn from the truth, sent to a running daemon in real time."""
