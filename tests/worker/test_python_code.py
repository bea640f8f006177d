"""The worker's answer is the one that the caller would get."""

import importlib
import math
import os
import string
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from perflab.worker import shipping
from perflab.worker.user_code import from_file

STATE = """
    import dataclasses, enum, functools, typing
    import numpy as np
    FLOOR, TABLE, BUFFER = 0, {"floor": 0}, np.zeros(6)
    EVEN = BUFFER[::2]
    class Base:
        floor = 0
        def get(self): return self.floor
    class Child(Base):
        def get(self): return super().get()
    @dataclasses.dataclass
    class Settings:
        floor: int = 0
        more: list = dataclasses.field(default_factory=list)
    class Kind(enum.Enum):
        A = 0
    class Pair(typing.NamedTuple):
        low: int = 0
    SETTINGS = Settings()
    @functools.cache
    def remembered(): return FLOOR
    @np.errstate(all="ignore")
    def decorated(): return FLOOR
    @functools.singledispatch
    def by_type(x): ...
    by_type.register(int, lambda x: FLOOR)
    def dispatched(): return by_type(1)
    EACH = np.vectorize(lambda x: FLOOR, otypes="i")
    EACH(0)
    def vectorised(): return EACH(0)
    def plain(): return FLOOR + Kind.A.value + Pair().low + len(Settings().more)
    def nested(): return [plain() for _ in "a"][0]
    def by_string(): return globals()["FLO" + "OR"]
    def table(): return TABLE["floor"]
    def method(): return Child().get()
    def instance(): return SETTINGS.floor
    def default(floor=0): return floor
    def view():
        BUFFER[2] += 1
        BUFFER[2], seen = BUFFER[2] - 1, EVEN[1] - 1
        return seen + EVEN.strides[0] - 16
"""


@pytest.mark.parametrize(
    ("function", "change"),
    [
        *((name, "m.FLOOR = 1") for name in ("plain", "nested", "by_string", "decorated")),
        *((name, "m.FLOOR = 1") for name in ("remembered", "dispatched", "vectorised")),
        ("nested", "m.plain = lambda: 1"),
        ("table", "m.TABLE['floor'] = 1"),
        ("method", "m.Base.floor = 1"),
        ("method", "m.Child.floor = 1"),
        ("method", "m.Base.get = lambda self: 1"),
        ("instance", "m.SETTINGS.floor = 1"),
        ("default", "m.default.__defaults__ = (1,)"),
        ("view", "m.BUFFER[2] = 1"),
    ],
)
def test_a_change_to_a_module_at_run_time(project, cell, there, function, change, request):
    module = project.module(f"state{abs(hash(request.node.name))}", STATE)
    assert there(getattr(module, function)) == 0
    cell("")["m"] = module
    cell(change)
    assert there(getattr(module, function)) == getattr(module, function)() == 1


@pytest.mark.parametrize(
    "body",
    [
        "return held.FLOOR",
        "return (lambda module: module.FLOOR)(held)",
        "return getattr(held, 'floor'.upper())",
        "return getattr(held, 'FLOOR', 0)",
        "import held as again; return again.FLOOR",
        "from held import FLOOR; return FLOOR",
        "import importlib; return importlib.import_module('held').FLOOR",
        "import not_held; return not_held.FLOOR",
    ],
)
def test_every_way_to_a_module_leads_to_the_callers(project, cell, there, body):
    if "held" not in sys.modules:
        project.module("held", "FLOOR = 0")
        project.write("not_held.py", "from held import FLOOR")
    names = cell(f"import held\ndef f(): {body}")
    for floor in (1, 2):
        names["held"].FLOOR = floor
        assert there(names["f"]) == floor


def test_a_task_leaves_no_state_behind(project, cell, there):
    project.write("lazy_counter.py", "CALLS = []")
    module = project.module(
        "counter",
        """
        import math, os
        CALLS = []
        class Holder: pass
        def f():
            global made
            import lazy_counter
            found = len(CALLS), len(lazy_counter.CALLS), "made" in globals(), hasattr(Holder, "made"), math.tau
            found += os.environ.get("LEFT"), os.getcwd()
            CALLS.append(0), lazy_counter.CALLS.append(0), os.chdir("..")
            made = Holder.made = math.tau = os.environ["LEFT"] = "1"
            return found
        """,
    )
    assert there(module.f) == there(module.f) == (0, 0, False, False, math.tau, None, os.getcwd())


def test_a_module_whose_state_cannot_be_read_is_imported_afresh(project, cell, there):
    project.write("deep.py", "CALLS, NEST = [], []\nfor _ in range(5000): NEST = [NEST]")
    f = cell("def f():\n    import deep\n    deep.CALLS.append(0)\n    return len(deep.CALLS)")["f"]
    assert there(f) == there(f) == 1


def test_a_patched_library(cell, there, monkeypatch):
    names = cell("""
        import fractions, math, string, numpy as np
        original = np.hypot
        def patch(x, y): return original(x, y) + 1
        def f(): return np.hypot(3, 4), math.e, math.sin(0), fractions.Fraction(1, 2) + 0, string.digits
    """)
    before = there(names["f"])
    with monkeypatch.context() as patch:
        patch.setattr(np, "hypot", names["patch"])
        patch.setattr(math, "e", 3)
        patch.setattr(math, "sin", math.cos)
        patch.setattr(string, "digits", "01")
        patch.setattr(Fraction, "__add__", cell("def seven(*_): return 7")["seven"])
        assert there(names["f"]) == (6, 3, 1, 7, "01")
    assert there(names["f"]) == before == names["f"]()


def test_a_module_that_patches_a_library_as_it_loads(project, cell, there, monkeypatch):
    monkeypatch.setattr(math, "erf", math.erf)
    module = project.module(
        "patcher", "import math\nold = math.erf\nmath.erf = lambda x: old(x) + 1\ndef f(): return math.erf(0)"
    )
    assert there(module.f) == there(module.f) == 1
    monkeypatch.undo()
    assert there(cell("import math\ndef f(): return math.erf(0)")["f"]) == 0


def test_a_file_that_is_edited_counts_only_once_it_is_reloaded(project, there):
    source = "class K:\n    def get(self): return {0}\ndef helper(): return {0}\ndef f(): return helper(), K().get()"
    module = project.module("edited", source.format(1))
    project.write("edited.py", source.format(22))
    assert there(module.f) == (1, 1)
    assert there(importlib.reload(module).f) == (22, 22)


def test_a_file_that_no_longer_loads_is_not_needed(project, there):
    module = project.module("broken", "N = 1\ndef f(): return N")
    project.write("broken.py", "def f(:")
    assert there(module.f) == 1


def test_a_file_imported_inside_a_kernel_follows_even_a_quick_edit(project, cell, there):
    f = cell("def f():\n    import only_there\n    return only_there.N")["f"]
    for number in (1, 2):
        project.write("only_there.py", f"N = {number}")
        assert there(f) == number


def test_the_environment_and_the_folder(there, monkeypatch, tmp_path):
    there(os.getcwd)
    monkeypatch.chdir(tmp_path)
    assert there(os.getcwd) == os.getcwd()
    monkeypatch.setenv("FLOOR", "1")
    assert there(os.getenv, "FLOOR") == "1"


def test_what_cannot_be_pickled_comes_from_the_import_or_is_refused(project, there):
    source = """
        import threading
        LOCK, GUARDED, N = threading.Lock(), [threading.Lock(), 1], 1
        def f(lock=LOCK):
            with lock:
                GUARDED[1] += 1
                return GUARDED[1] + N
    """
    module = project.module("locked", source)
    module.N = 10
    assert there(module.f) == there(module.f) == 12
    module.GUARDED[1] = 5
    with pytest.raises(shipping.CannotTravel, match=r"locked\.GUARDED .* has changed"):
        there(module.f)
    module.GUARDED[1] = 1
    project.write("locked.py", source + "\n")
    with pytest.raises(shipping.CannotTravel, match="edited after its import"):
        there(module.f)


def test_a_rebuilt_library(project, cell, there):
    names = cell("import ctypes\ndef f(file): return ctypes.CDLL(file).answer()")
    for number in (1, 2):
        assert there(names["f"], project.build("rebuilt", number)) == number


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a loaded file is gone")
def test_a_library_that_the_caller_holds(project, cell, there):
    cell("")["file"] = project.build("held_library", 1)
    names = cell("""
        import ctypes, numpy as np
        library = ctypes.CDLL(file)
        library.first.argtypes, library.first.restype = [np.ctypeslib.ndpointer(np.float32, flags="C")], ctypes.c_float
        first = library["first"]
        first.argtypes, first.restype = [ctypes.POINTER(ctypes.c_float)], ctypes.c_float
        def f(): return library.answer(), library.first(np.float32([2.5])), first((ctypes.c_float * 1)(3))
    """)
    assert there(names["f"]) == (1, 2.5, 3)
    project.build("held_library", 2)
    with pytest.raises(shipping.CannotTravel, match=r"held_library\.so was rebuilt"):
        there(names["f"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a library's variables")
def test_a_library_that_the_caller_has_set_up_is_refused(cell, there, tmp_path):
    cell("")["file"] = file = str(tmp_path / "with_state.so")
    source = b"static int k = 2; void set(int v) { k = v; } int get(void) { return k; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", file], input=source, check=True)
    names = cell("import ctypes\nlibrary = ctypes.CDLL(file)\ndef f(): return library.get()")
    assert there(names["f"]) == 2
    names["library"].set(3)
    with pytest.raises(shipping.CannotTravel, match="calls have changed the variables"):
        there(names["f"])


def test_closures_keep_their_shared_variables_and_slices_travel(cell, there):
    names = cell("""
        def make():
            count = 0
            def add(left):
                nonlocal count
                count += 1
                return left and add(left - 1)
            return lambda: [add(2), count][1:]
    """)
    assert there(names["make"]()) == [3]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sys\nsys.exit()", r"it calls sys.exit\(\) \(bad.py, line 2: sys.exit\(\)\)"),
        ("x = 1\ndef f(:", r"SyntaxError: .* \(bad.py, line 2: def f\(:\)"),
        ("raise KeyError('a\\nb')", r"KeyError: .* \(bad.py, line 1"),
        ("raise OSError('a\\nb')", r"OSError: a b \(bad.py, line 1"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("x = '\0'", "null bytes"),
    ],
)
def test_a_kernel_file_that_does_not_load_gives_one_line(project, source, message):
    project.write("bad.py", source)
    with pytest.raises(ValueError, match=f"^bad.py could not be loaded: .*{message}") as caught:
        from_file(str(project.folder / "bad.py"), "f")
    assert "\n" not in str(caught.value)
