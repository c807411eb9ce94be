"""Damped proximal Newton: the built-in back end."""
