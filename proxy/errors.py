"""The error that users see."""


class StartError(Exception):
    """A command cannot go on. The message is one line that names the cause, shown with no traceback."""
