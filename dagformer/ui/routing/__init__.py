"""What the routing tab asks of the server."""
