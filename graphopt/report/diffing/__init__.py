"""How two graphs differ."""
