"""The client's path, beside other proxies. docs/performance.md has the method and the figures."""
