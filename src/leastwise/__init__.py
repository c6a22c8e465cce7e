"""Fast and exact linear estimation."""
from leastwise.errors import LeastwiseError, LeastwiseWarning
