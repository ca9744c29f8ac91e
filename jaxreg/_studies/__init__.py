"""Many fits at once: batches, simulation studies and their summaries."""

__all__: list[str] = []
