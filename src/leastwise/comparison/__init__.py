"""Whether anything beats the line."""
