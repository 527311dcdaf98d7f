"""The error that users' mistakes raise."""


class GpilError(ValueError):
    """Something the user can put right. The message names the cause, and the CLI prints it as one line."""
