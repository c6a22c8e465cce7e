"""Fits any curve under any cost."""
