class Error(Exception):
    """The base class of hlofarm's exceptions."""


class CompileError(Error):
    """The compiler refused a program, or failed.

    `filename` and `lineno` give the first location in the user's source that the message names, or are None.
    """

    def __init__(self, message: str, filename: str | None = None, lineno: int | None = None) -> None:
        super().__init__(message)
        self.filename = filename
        self.lineno = lineno


class FarmError(Error):
    """The farm could not be reached, or refused the key, the version or the work."""


class ArtifactError(Error):
    """An artifact is damaged, does not suit this host, or failed to run."""
