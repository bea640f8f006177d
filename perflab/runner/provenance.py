"""Which version of the user's code a run measured."""

import subprocess
from concurrent.futures import Future, ThreadPoolExecutor

GIT_SECONDS = 5
GitState = dict[str, str | bool]


def ask_git() -> Future[GitState]:
    """Git takes a fifth as long as a whole point, so it works while the run begins."""
    pool = ThreadPoolExecutor(1, "perflab git")
    future = pool.submit(git_state)
    pool.shutdown(wait=False)
    return future


def git_state() -> GitState:
    """The working folder's `commit`, and whether a tracked file differs from it; empty outside a repository."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        status = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return {}
    lines = status.stdout.splitlines()
    commit = next(line.split()[2].decode() for line in lines if line.startswith(b"# branch.oid "))
    return {} if commit == "(initial)" else {"commit": commit, "dirty": any(line[:1] != b"#" for line in lines)}
