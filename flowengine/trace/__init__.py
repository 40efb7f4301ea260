"""Events, the stores that hold them, and what can be read back from them."""
