"""Signals as they are stored: sound files and pipes, the columns of tables, and tracks that are read in stretches."""
