"""Which models are offered, how they are fetched and loaded, and whose turn it is to use them."""
