"""URLs: their names without secrets, the clients that make requests, and what the servers have said."""
