"""The k greatest or least values along an axis, with their positions."""
