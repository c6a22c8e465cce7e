"""The live canceller."""
