import importlib
import linecache
import shutil
import subprocess
import sys
import textwrap

import pytest

from perflab.worker import client


class Project:
    """A user's folder of modules. The tests share one, since moving to another restarts the worker."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    def module(self, name, source):
        self.write(f"{name}.py", source)
        return importlib.import_module(name)

    def build(self, name, value):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        self.write(f"{name}.c", f"int answer(void) {{ return {value}; }} float first(float *x) {{ return x[0]; }}")
        subprocess.run(["cc", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so"], cwd=self.folder, check=True)
        return str(self.folder / f"{name}.so")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(folder)])
        yield Project(folder)


@pytest.fixture
def cell():
    """Executes code as a notebook does, and gives its names."""
    names = {"__name__": "__main__"}

    def execute(source):
        source = textwrap.dedent(source)
        file = f"<cell {hash(source)}>"
        linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)
        return names

    return execute


@pytest.fixture
def there(cell):
    """Calls a function in the worker."""
    call = cell("def call(function, *arguments): yield function(*arguments)")["call"]

    def run(function, *arguments, **options):
        (result,) = client.stream(call, function, *arguments, **options)
        return result

    return run
