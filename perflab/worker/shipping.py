"""Take a task to the worker together with all that its code reaches, so that it runs there as it would here."""

import importlib
import io
import linecache
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from perflab.worker import arrival, numba_objects
from perflab.worker.arrival import holdings
from perflab.worker.digests import digest, python_function
from perflab.worker.errors import is_users
from perflab.worker.files import FreshImports, Stamp, shared_libraries, stamp
from perflab.worker.pickling import Pickler, Shipment, Unsent
from perflab.worker.reach import Binding, Reach, compiled, nested
from perflab.worker.refusals import CannotTravel, Diverged, Stale
from perflab.worker.user_code import file_of, is_user_module, user_modules

__all__ = ["CannotTravel", "Place", "Request", "Stale", "dumps", "prepare_worker", "unpacked"]


class Place(NamedTuple):
    folder: str
    path: list[str]


class Request(NamedTuple):
    place: Place
    sources: dict[str, list[str]]
    originals: list[tuple[str, str]]
    packages: list[str]
    replaced_libraries: list[str]
    imports_lazily: bool
    payload: bytes
    buffers: list[pickle.PickleBuffer]


def dumps(value: Any, what: str = "a kernel or an operator", place: Place | None = None) -> Request:
    """With a `place`, the worker imports the user's modules from there, and takes none of their state."""
    for module in user_modules().values():
        _is_edited(module)
    try:
        try:
            pickler = _pickled(value, Shipment(), shares_modules=place is None)
        except Diverged:
            raise
        except Exception:
            pickler = _pickled(value, _with_unsent(value, place is None), shares_modules=place is None)
        replaced = _check_files(pickler)
    except Exception as error:
        raise CannotTravel.because(error, what) from error
    reach, shipment = pickler.reach, pickler.shipment
    found = (shipment.sources, shipment.originals, sorted(reach.packages), replaced, reach.imports_lazily)
    buffers = [pickle.PickleBuffer(buffer.raw()) for buffer in pickler.buffers]
    return Request(place or Place(os.getcwd(), list(sys.path)), *found, pickler.file.getvalue(), buffers)


def _pickled(value: Any, shipment: Shipment, shares_modules: bool) -> Pickler:
    pickler = Pickler(Reach(shares_modules), shipment, is_sent=True)
    pickler.dump_with_bindings(value)
    scopes = [scope for scope in pickler.reach.scopes.values() if scope.is_users and scope.is_open]
    pickler.dump([(scope, set(scope.names)) for scope in scopes if isinstance(scope.owner, type)])
    return pickler


def _with_unsent(value: Any, shares_modules: bool) -> Shipment:
    """Find the values that cannot be pickled, but that the worker gets by importing the user's modules."""
    reach, shipment = Reach(shares_modules), Shipment()

    def obstacles(each: Any) -> list[Any]:
        """Nothing if it can be pickled; or else the objects on the way to the failure, the innermost first."""
        pickler = Pickler(reach, shipment, is_sent=False)
        try:
            pickler.dump(shipment.unsent.get(id(each), each))
        except Diverged:
            raise
        except Exception:
            return [*reversed(pickler.visited), each]
        return []

    def settle(each: Any) -> None:
        while suspects := obstacles(each):
            scopes = [scope for scope in reach.scopes.values() if scope.is_users and scope.is_imported]
            homes = {id(held): Binding(scope, name, held) for scope in scopes for name, held in scope.names.items()}
            named = (suspect for suspect in suspects if id(suspect) in homes and id(suspect) not in shipment.unsent)
            culprit = next((homes[id(suspect)] for suspect in named if obstacles(suspect)), None)
            if culprit is None:
                return
            shipment.unsent[id(culprit.value)] = Unsent(culprit)
            digest(culprit.value, reach.note)

    settle(value)
    for bindings in reach.bindings(with_patches=True):
        for binding in bindings:
            settle(binding.value)
    return shipment


_first_seen: dict[str, tuple[Any, Stamp]] = {}  # by file: what a reload replaces, and the stamp


def _is_edited(module: ModuleType) -> bool:
    """Whether its file has changed since perflab first saw this import of it."""
    file, reading = file_of(module), module.__spec__ or module
    if _first_seen.get(file, (None,))[0] is not reading:
        _first_seen[file] = reading, stamp(file)
    return _first_seen[file][1][1:] != stamp(file)[1:]  # a change of owner or of links is no edit


def _functions_are_edited(module: ModuleType) -> bool:
    file = file_of(module)
    held = [python_function(value) or value for value in vars(module).values()]
    codes = [each.__code__ for each in held if isinstance(each, FunctionType) and each.__code__.co_filename == file]
    return not set(map(digest, codes)) <= set(map(digest, nested(compiled(file, stamp(file)))))


def _check_files(pickler: Pickler) -> list[str]:
    """Refuse what the worker would have to read from a file that has changed. Gives the libraries that it must not."""
    for unsent in pickler.shipment.unsent.values():
        owner: Any = unsent.binding.scope.owner
        module = owner if isinstance(owner, ModuleType) else sys.modules[owner.__module__]
        if _is_edited(module) or _functions_are_edited(module):
            name = f"{owner.__name__}.{unsent.binding.name}"
            raise Diverged(f"{name} cannot be pickled, and {file_of(module)} was edited after its import; reload it")
    is_native = pickler.shipment.uses_ctypes or bool(pickler.shipment.unsent)
    homes = {scope.owner for scope in pickler.reach.scopes.values() if isinstance(scope.owner, ModuleType)}
    for module in homes | {sys.modules[name] for name in pickler.reach.packages if name in sys.modules}:
        if not is_user_module(module) and file_of(module) and not module.__name__.startswith("perflab"):
            is_native |= is_users(file_of(module))
            if _is_edited(module):
                raise Diverged(f"{file_of(module)} was replaced after its import; restart Python to use the new one")
    libraries = shared_libraries() if is_native else {}
    return [file for file, is_unlinked in libraries.items() if is_unlinked and os.path.exists(file)]


def prepare_worker() -> None:
    numba_objects.prepare_worker()
    FreshImports(holdings.note_import).__enter__()


@contextmanager
def unpacked(request: Request) -> Iterator[Any]:
    """In the worker: what was dumped. The caller's state is in place until the block ends."""
    is_used = holdings.tasks > 0
    if not holdings.is_current(*request.place):
        raise Stale("a file that this worker has loaded has changed")
    holdings.begin(*request.place)
    holdings.packages = request.packages
    try:
        try:
            value = _load(request)
        except Exception as error:
            numba_objects.end_task(succeeded=False)
            if is_used:
                raise Stale(f"an earlier task may have changed this worker ({error})") from error
            raise CannotTravel.because(error) from error
        holdings.is_running = True
        yield value
    finally:
        numba_objects.end_task(succeeded=True)
        holdings.end()


def _load(request: Request) -> Any:
    importlib.invalidate_caches()
    for filename, lines in request.sources.items():
        linecache.cache[filename] = (0, None, lines, filename)
    for place in request.originals:  # before any module of the user's can replace them
        arrival.original(*place)
    unpickler = pickle.Unpickler(io.BytesIO(request.payload), buffers=request.buffers)
    value = unpickler.load()
    bindings = [binding for each in iter(unpickler.load, []) for binding in each]
    classes = unpickler.load()
    renewed = {(owner, name) for owner, name, value in bindings if value is not vars(owner).get(name)}
    if holdings.left_patches - renewed:
        raise Diverged("a library is still patched")
    if request.replaced_libraries and (replaced := shared_libraries().keys() & request.replaced_libraries):
        raise Diverged(f"{min(replaced)} was rebuilt after this process loaded it; restart Python to use the new one")
    for binding in bindings:
        holdings.bind(*binding)
    for cls, names in classes:
        arrival.trim(cls, names)
    if request.imports_lazily:
        is_held = [binding for binding in bindings if getattr(binding[0], "__name__", "") != "__main__"]
        holdings.prepare_lazy_imports(digest(is_held))
    for finish in holdings.compile_later:
        finish()
    return value
