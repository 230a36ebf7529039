"""What the algorithms would cost on given arms, and what any algorithm must."""
