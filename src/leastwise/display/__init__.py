"""Tables and summaries, drawn from plain values."""
