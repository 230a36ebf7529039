"""What may be assumed of rewards, and what can be concluded from them."""
