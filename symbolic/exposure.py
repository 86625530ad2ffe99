"""Where the difference between a plain operator and its exact form can show."""

from __future__ import annotations


class Exposure:
    """What the graph around one operator can tell its symbolic function. By default nothing is ruled out."""

    def meets_non_finite(self) -> bool:
        """Whether an operand may hold NaN or an infinity."""
        return True

    def is_magnified(self) -> bool:
        """Whether a small result has to be right in all its digits, as for a logarithm or a divisor."""
        return True
