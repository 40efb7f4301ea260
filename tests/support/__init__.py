"""What the tests share: a stand-in API, sample tools, and a driver for `flow`."""
