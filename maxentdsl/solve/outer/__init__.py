"""Loops of solves."""
