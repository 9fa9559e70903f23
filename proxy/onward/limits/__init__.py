"""What a model allows: configured, discovered, bundled or learned."""
