"""The ways to choose starting centers, one module each."""
