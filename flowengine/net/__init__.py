"""Connections, proxies, TLS and server-sent events, for models and tools alike."""
