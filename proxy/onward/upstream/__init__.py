"""The provider, as seen from here: HTTP, its errors and its windows."""
