"""Why a child process failed, in one line."""


def last_line(errors: str, status: int) -> str:
    errors = errors.partition("--------------------\nFor simplicity, JAX")[0]
    return (errors.strip().splitlines() or [f"exit status {status}"])[-1]
