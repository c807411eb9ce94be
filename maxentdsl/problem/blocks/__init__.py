"""The kinds of block, each an unknown with its prior. `protocol` says what all of them answer."""
