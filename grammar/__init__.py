"""The grammar of the .med language, shipped as package data."""
