"""Clients of the online sources that a user can opt into."""
