"""The one error that users see."""


class PilotageError(Exception):
    """A fault in the user's input or surroundings; the message is one line naming the cause."""
