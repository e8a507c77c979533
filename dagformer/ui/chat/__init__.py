"""What the chat tab asks of the server."""
