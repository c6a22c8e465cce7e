"""Entropy and its relatives, in nats unless a base is given. Zeros are exact, and nothing is clipped.

>>> import leastwise as lw
>>> lw.info.entropy([0.5, 0.25, 0.25], base=2)
1.5
"""

from leastwise.info.loss import log_loss
from leastwise.info.measures import bernoulli_entropy, cross_entropy, entropy, kl_divergence, mutual_information

__all__ = ["bernoulli_entropy", "cross_entropy", "entropy", "kl_divergence", "log_loss", "mutual_information"]
