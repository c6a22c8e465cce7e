"""A first guess at how loud the echo is, from the signals' levels alone."""

from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import Bands

_MEMORY, _RELEASE = 0.9975, 0.95  # from frame to frame: of the regression, and of the reference's envelope
_WAKING = 100.0  # a frame with this many times the reference's usual power makes what came before irrelevant
_LARGEST = 1e17


class GainMeter:
    """Regresses the primary's power on the reference's, so the times when the reference is loud decide.

    Attributes:
        gain: The ratio of the two. A voice at the near end inflates it.
        onset: The time at which the reference last woke.
    """

    def __init__(self) -> None:
        self.gain, self.onset = 0.0, 0
        self._envelope = self._product = self._square = 0.0

    def add(self, spectra: Bands, now: int) -> None:
        """Take a frame's spectra: the primary's, and then the references'."""
        primary, reference = _powers(spectra)
        if reference**2 > _WAKING**2 * (1 - _MEMORY) * self._square:
            self.onset = now
        self._envelope = max(_RELEASE * self._envelope, reference)
        if self._envelope > 1e-30:
            self._product = _MEMORY * self._product + self._envelope * primary
            self._square = _MEMORY * self._square + self._envelope**2
            self.gain = min(self._product / self._square, _LARGEST)


@kernel
def _powers(spectra: Bands) -> tuple[float, float]:
    primary = references = 0.0
    for k in range(spectra.shape[1]):
        primary += spectra[0, k].real ** 2 + spectra[0, k].imag ** 2
        for value in spectra[1:, k]:
            references += value.real**2 + value.imag**2
    return primary, references
