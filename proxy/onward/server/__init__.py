"""The ASGI application: the relay and the routes under /onward/."""
