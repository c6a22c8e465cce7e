"""Files that leastwise writes."""
