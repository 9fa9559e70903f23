"""Finding out what a model can take: from the settings, its server, a bundled table and its errors."""
