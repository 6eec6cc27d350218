"""What is simulated: scenarios, and the visitors and rewards that are drawn from them."""
