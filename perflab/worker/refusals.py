"""Why a worker will not run something."""


class CannotTravel(ValueError):
    @staticmethod
    def because(error: BaseException, what: str = "a kernel or an operator") -> "CannotTravel":
        cause = error if isinstance(error, Diverged) else f"{type(error).__name__}: {error}"
        return CannotTravel(
            f"{what} cannot travel to the worker process ({cause}). "
            "Pass isolate=False to run it in this process, with no protection from a crash or an endless loop."
        )


class Diverged(Exception):
    """No new process can be given the code that the caller holds."""


class Stale(RuntimeError):
    """This worker holds older code than the caller. The task has not begun, and a new worker can run it."""
