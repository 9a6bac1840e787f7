"""Errors that are the user's to fix. Anything else that is raised is a fault of ours."""


class RetraceError(Exception):
    """Carries the cause, a hint, and the SQLSTATE under which the server reports it."""

    sqlstate = "22023"  # invalid_parameter_value

    def __init__(self, message: str, hint: str | None = None, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint
        self.sqlstate = sqlstate or self.sqlstate


class LimitError(RetraceError):
    """The job is past a documented limit."""

    sqlstate = "54000"  # program_limit_exceeded
