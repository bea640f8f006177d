"""Unpack a git revision into a scratch folder, and change nothing in the user's repository."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

COMPILED = (".so", ".pyd", ".dll", ".dylib")
CODE = (".py", ".pyx", ".c", ".cc", ".cpp", ".h", ".hpp", ".rs", *COMPILED)
# With these off, git writes only the index that it is given and the files that it is asked for.
READ_ONLY = (
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    f"core.hooksPath={os.devnull}",
)
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # a hook inherits them


def git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    """Git's output. Its complaint is raised as a ValueError."""
    environment = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = [part for setting in READ_ONLY for part in ("-c", setting)]
    done = subprocess.run(["git", *settings, *arguments], cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode:
        raise ValueError(os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")


def repository_of(file: Path) -> Path:
    try:
        return Path(git(file.parent, "rev-parse", "--show-toplevel")).resolve()
    except ValueError as error:
        raise ValueError(f"{file.name} must be in a git repository: {error}") from None


def commit_of(root: Path, revision: str) -> str:
    with suppress(ValueError):
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    remote = git(root, "for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{revision}").split()
    if remote:
        hint = f"did you mean {remote[0]}?"
    elif git(root, "rev-parse", "--is-shallow-repository") == "true":
        hint = "this clone is shallow, so fetch it first"
    else:
        branches = git(
            root, "for-each-ref", "--count=5", "--sort=-committerdate", "--format=%(refname:short)", "refs/heads"
        )
        hint = f"its latest branches are {', '.join(branches.split())}" if branches else "it has no commits"
    raise ValueError(f"the repository {root.name} has no revision {revision!r}; {hint}")


def unpack(root: Path, commit: str, copy: Path, index: Path) -> None:
    """Check a commit out through a scratch index, with its submodules. `git archive` would obey `export-ignore`."""
    copy.mkdir(parents=True, exist_ok=True)
    git(root, "read-tree", commit, index=index)
    git(root, "checkout-index", "--all", "--force", f"--prefix={copy.as_posix()}/", index=index)
    for entry in git(root, "ls-files", "--stage", "-z", index=index).split("\0"):
        if entry.startswith("160000 "):
            details, _, path = entry.partition("\t")
            if (root / path / ".git").exists():
                unpack(root / path, details.split()[1], copy / path, index)


def run_build(command: str, copy: Path) -> None:
    done = subprocess.run(command, shell=True, cwd=copy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if done.returncode:
        last = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"the build command exited with code {done.returncode}: {last}".removesuffix(": "))


def turn_links_inward(root: Path, copy: Path) -> None:
    """A committed link may name the checkout by its absolute path, and the revision would write through it."""
    for link in filter(Path.is_symlink, list(copy.rglob("*"))):
        target = Path(os.path.realpath(link))
        if target.is_relative_to(root) and not target.is_relative_to(copy):
            link.unlink()
            link.symlink_to(copy / target.relative_to(root), target.is_dir())


def is_code(path: Path) -> bool:
    return path.suffix in CODE or ".so" in path.suffixes


def replace_file(source: Path, copy: Path, inside: Path) -> None:
    """Put a file at a relative path in the copy. Never through a link, which could lead back to the user's files."""
    for part in (*reversed(inside.parents[:-1]), inside):
        if (copy / part).is_symlink():
            (copy / part).unlink()
    (copy / inside).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy / inside)
