"""The error that stops a proof."""


class EnclosureError(ValueError):
    """A kernel or a grid cannot be enclosed.

    Parameters
    ----------
    reason : str
        What has no enclosure rule.
    filename : str, optional
        The file that contains the operation.
    line : int, optional
        Its line number.
    """

    def __init__(self, reason: str, filename: str | None = None, line: int | None = None) -> None:
        super().__init__(reason, filename, line)
        self.reason = reason
        self.filename = filename
        self.line = line

    def __str__(self) -> str:
        if self.filename is None:
            return self.reason
        return f"{self.filename}:{self.line}: {self.reason}"
