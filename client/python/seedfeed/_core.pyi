"""The extension module, which client/python/binding builds.

Most classes here wrap the C++ class of the same name, whose header has the full contract.
"""

import random
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Samples: TypeAlias = list[tuple[int, int]]  # Each sample is (index, visit).
_Cursor: TypeAlias = tuple[int, int, int]  # A cursor is (seed, epoch, position).
_Origin: TypeAlias = tuple[int, bool, bool, bool]  # It is (group, awaited, again, nested).
# A delivery is the rows, the slot's bytes, each field's offset, and whether to copy the batch.
_Delivery: TypeAlias = tuple[Rows, NDArray[np.uint8], list[int], bool]
_Key: TypeAlias = tuple[int, int, int, int]  # A key is (seed, epoch, index, visit).
# A field is its name, dtype, shape, whether its channels are last, kind, view, and whether it is
# alone.
_Field: TypeAlias = tuple[str, str, tuple[int, ...], bool, str, int | None, bool]
# A sample has each field's shape and bytes.
_Sample: TypeAlias = list[tuple[list[int], NDArray[np.uint8]]]

VERSION: str
STACK_SIGNAL: int
FIRST_PASSED_FD: int
FUTEX_SYSCALL: int
SAMPLE_KIND: int
BATCH_KIND: int
SAMPLER_KIND: int
SETUP_KIND: int
CALL_KIND: int
LANE_KIND: int
NOT_A_NUMBER: int
COLLATING: int
WHOLE_BATCH: int

class Error(RuntimeError): ...
class NotPending(Error): ...

class Fault(Error):
    """Loading a sample failed, but the sample is not to blame."""

class Dismissed(BaseException):
    """A worker, or the process that forks workers, is no longer needed and should exit."""

def usable_cores() -> int: ...
def default_cache_dir() -> bytes: ...
def find_files(patterns: list[bytes], root: bytes, /) -> tuple[list[bytes], list[str]]:
    """Returns the files that the patterns match, and warnings."""

def document_lengths(job: Job, scan: ScanResult, /) -> NDArray[np.int64]: ...
def sequence_bounds(positions: NDArray[np.int64], /) -> tuple[NDArray[np.int32], int]:
    """Returns where each packed sequence starts, with the total last, and the longest's length."""

def constant_segment(name: str, parts: list[NDArray[np.uint8]], /) -> int:
    """Joins the parts in sealed shared memory. The caller must close its descriptor."""

def die_with(parent: int, /) -> None: ...
def fork() -> int:
    """Ends OpenMP's thread pools, and forks. The child starts with every signal blocked."""

def op_messages() -> dict[str, dict[str, tuple[str, bool, object]]]:
    """For each op, maps each field to its type, whether it is repeated, and its default."""

def key_words(
    seed: int, epoch: int, index: int, visit: int, kind: int, occurrence: int, /
) -> tuple[int, int, int, int]: ...
def digest(value: object, start: int, simplify: Callable[[Any], Any], /) -> int:
    """Hashes numbers, text, dense arrays, lists and dicts. `simplify` gives those for the rest."""

def main_epoch(epoch: int, /) -> int: ...
def fill_python(generator: random.Random, word: int, /) -> None: ...
def fill_numpy(address: int, word: int, /) -> None: ...
def fill_torch(address: int, word: int, /) -> None: ...

class Job:
    def __init__(
        self,
        json: str,
        subset: NDArray[np.uint64] | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        """`weights` are a weighted sampler's, or the lengths of Buckets."""
    def json(self, seed: int, with_values: Job, /) -> tuple[str, list[str]]:
        """Returns the job file, with the other job's values, and any warnings."""
    def tuned(self, json: str, /) -> Job:
        """Returns a copy that has the timeout and prefetch of the job in `json`."""

class Step:
    objects: bytes
    def __init__(
        self, cursor: _Cursor, valid_rows: int, samples: _Samples, objects: bytes, /
    ) -> None: ...
    @property
    def valid_rows(self) -> int: ...
    @property
    def after(self) -> int: ...
    @property
    def cursor(self) -> _Cursor: ...
    @property
    def samples(self) -> _Samples: ...

class Plan:
    def __init__(self, job: Job, samples: int, /) -> None: ...
    @staticmethod
    def of_source(job: Job, scan: ScanResult, /) -> Plan: ...
    def doubt_about_mix(self) -> str: ...
    def report_mix(self, cursor: _Cursor, /) -> str:
        """Returns a job's status as JSON. It has only `sources`, and that only for a Mix."""
    def skip(self, position: int, steps: int, /) -> tuple[int, int]:
        """Returns the position after the steps, and how many of them the epoch lacks."""
    @property
    def endless(self) -> bool: ...
    @property
    def length(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def count_indices(self) -> int: ...
    def indices(self, seed: int, epoch: int, first: int, count: int, /) -> list[int]: ...
    @property
    def global_batch(self) -> int: ...
    def deal_in_blocks(self) -> None: ...
    def position_of_step(self, step: int, /) -> int: ...
    def has_step(self, position: int, /) -> bool: ...
    def step_at(self, cursor: _Cursor, with_samples: bool, /) -> Step: ...

class CustomPlan:
    def __init__(
        self,
        start: _Cursor,
        indices_before: int,
        batch_size: int | None,
        rank: int,
        world_size: int,
        deal: bool,
        in_blocks: bool,
    ) -> None: ...
    def next(self, indices: list[int], batch_sizes: list[int], /) -> tuple[Step, list[int]]:
        """Returns the step, and the place in `indices` of each of its rows."""

class SubstitutePool:
    @staticmethod
    def of(indices: NDArray[np.uint64], /) -> SubstitutePool: ...
    @staticmethod
    def for_job(job: Job, samples: int, scan: ScanResult | None, /) -> SubstitutePool: ...
    @property
    def empty(self) -> bool: ...
    def load(
        self,
        seed: int,
        epoch: int,
        index: int,
        visit: int,
        samples: int,
        try_load: Callable[[int], bool],
        /,
    ) -> int | None: ...

class Identity:
    def __init__(
        self,
        job: Job,
        samples: int,
        dataset: str,
        custom: tuple[str, int] | None,
        scan: ScanResult | None,
    ) -> None:
        """`custom` is a custom sampler's name and world size."""

class Bookmark:
    @property
    def cursor(self) -> _Cursor: ...
    def json(self) -> str: ...

class Progress:
    seed: int
    def __init__(
        self,
        identity: Identity,
        length: int | None,
        seed: int,
        fixed_seed: bool,
        several_ranks: bool,
    ) -> None: ...
    def copy(self) -> Progress: ...
    def refit(self, identity: Identity, length: int | None, several_ranks: bool) -> None: ...
    def set_length(self, length: int | None) -> None: ...
    def set_epoch(self, epoch: int, /) -> None: ...
    @property
    def saved(self) -> Bookmark: ...
    @property
    def followed(self) -> int: ...
    @property
    def only_peeked(self) -> bool: ...
    def upcoming(self, origin: _Origin, /) -> _Cursor: ...
    def begin(self, origin: _Origin, /) -> tuple[int, str]:
        """Returns the new pass's id, and a warning or an empty string."""
    def cursor_of(self, pass_id: int, /) -> _Cursor | None: ...
    def advance(self, pass_id: int, position: int, /) -> Bookmark:
        """Returns what `saved` then is."""
    def end(self, pass_id: int, /) -> None: ...
    def finish(self, pass_id: int, /) -> None: ...
    def restore(self, json: str, /) -> str: ...

class Request:
    @property
    def step(self) -> Step: ...
    @property
    def urgent(self) -> bool: ...

def new_request(step: Step, urgent: bool, /) -> Request: ...

class Rows:
    """A copy of a slot's header: the sample in each row of a batch, and whether it is valid."""

    def __init__(self, step: Step, loaded: list[int], /) -> None: ...
    @staticmethod
    def counted(first: int, rows: int, /) -> Rows: ...
    def __len__(self) -> int: ...
    @property
    def indices(self) -> bytes:
        """One int64 for each row."""
    @property
    def valid(self) -> bytes:
        """One bool for each row."""
    @property
    def objects(self) -> bytes:
        """A pickle of each row's index, if any of them is not a number."""
    @property
    def replaced(self) -> int:
        """The number of rows that hold a substitute."""

class PlannedSteps:
    def __init__(self, plan: Plan, across_epochs: bool, with_samples: bool, /) -> None: ...

class Prefetcher:
    """Here `steps` is a PlannedSteps or a SamplerSteps, and `engine` is an Engine."""

    def next(
        self, progress: Progress, pass_id: int, steps: object, engine: object, sharers: int, /
    ) -> tuple[tuple[Any, Rows], _Cursor, int, int] | None:
        """Returns what the engine gave, and the step's cursor, number and position after it."""
    def withdraw(self, engine: object, /) -> None: ...
    def clear(self, engine: object, /) -> None: ...

def take_out_of_turn(step: Step, engine: object, /) -> tuple[Any, Rows]: ...

class ScanResult:
    @staticmethod
    def join(mix: Job, parts: list[ScanResult], /) -> ScanResult: ...
    @staticmethod
    def here(job: Job, given: list[tuple[NDArray[np.uint8], NDArray[np.uint64]]], /) -> ScanResult:
        """Scans in this process. `given` has the bytes and the row ends of the source's values."""
    @staticmethod
    def load(catalog: bytes, index: NDArray[np.uint8], /) -> ScanResult: ...
    def dump(self) -> tuple[bytes, NDArray[np.uint8]]: ...
    def save(self, job: Job, path: bytes, /) -> None:
        """Writes a saved index. The job's source must have the values that it holds."""
    @property
    def remote(self) -> bool:
        """Whether any file is an object in a store."""
    @property
    def distant(self) -> bool:
        """Whether any file is an object, or is on a network mount."""
    @staticmethod
    def of_packed_subset(job: Job, subset: NDArray[np.uint64], /) -> ScanResult:
        """Scans, in this process, the job's Packed with only a subset of its documents."""
    def subset(self, subset: NDArray[np.uint64], /) -> ScanResult: ...
    @property
    def token_counts(self) -> dict[str, int]: ...
    @property
    def notes(self) -> list[str]: ...
    def sliced(self, job: Job, /) -> ScanResult: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def samples(self) -> int: ...
    @property
    def has_labels(self) -> bool:
        """Whether it is a source of image files that has a class for each."""
    @property
    def fingerprint(self) -> str: ...
    @property
    def classes(self) -> list[bytes]: ...

class LocalSource:
    """Loads a source's samples in this process."""

    def __init__(self, job: Job, scan: ScanResult, /) -> None: ...
    @property
    def fields(self) -> list[_Field]: ...
    def load(self, item: int, key: _Key, /) -> _Sample: ...
    def will_need(self, items: list[int], /) -> None: ...
    def listing(self) -> tuple[list[str], list[int], list[bytes]]:
        """Returns each sample's path and label, and for a Coco its id."""

class LocalPipeline:
    """Runs a job's transform in this process. A file is always decoded to three channels."""

    def __init__(self, job: Job, channels: int, /) -> None: ...
    @property
    def fields(self) -> list[_Field]: ...
    def run_on_file(self, path: bytes, exif: bool, key: _Key, /) -> _Sample: ...
    def run_on_encoded(self, file: bytes, exif: bool, key: _Key, /) -> _Sample: ...
    def run_on_pixels(self, pixels: NDArray[np.uint8], key: _Key, /) -> _Sample: ...

def check_ops(job: Job, boxes: bool, /) -> str:
    """Returns why the job's transform can run on no image, or an empty string."""

UNUSED_DISK_CACHE: str

class DiskCache:
    """Names a disk cache, which it first checks or makes. With no arguments it names none."""

    def __init__(self, folder: bytes = ..., size: int = ..., /) -> None: ...

class ObjectReader:
    """Reads the version of an object that is at a URL now."""

    def __init__(self, url: str, /) -> None: ...
    @property
    def size(self) -> int: ...
    @property
    def version(self) -> str: ...
    @property
    def tagged(self) -> bool:
        """Whether the server tells versions apart. If not, `version` covers only the size."""
    def read(self, offset: int, most: int, /) -> bytes: ...

def public_name(url: str, /) -> str: ...
def without_secrets(text: str, /) -> str: ...

class LocalCaches:
    def __init__(self, image_bytes: int, disk_cache: DiskCache | None, /) -> None:
        """With a `disk_cache`, even an empty one, it has a store of its own."""
    def store_status(self) -> str:
        """Returns that store's counts as JSON."""
    def stats(self) -> dict[str, int]: ...

def use_caches(caches: LocalCaches, /) -> LocalCaches:
    """Has this process's native steps use these caches, and returns the earlier ones."""

class OpenRequest:
    @staticmethod
    def of_python(
        job: Job,
        samples: int,
        workers: int,
        workers_id: int,
        scan: ScanResult | None,
        could_be_native: bool,
        /,
    ) -> OpenRequest: ...
    @staticmethod
    def of_source(job: Job, scan: ScanResult, /) -> OpenRequest: ...
    def serve_lanes(self, stride: int, /) -> None: ...
    def limit_substitutes(self, pool: SubstitutePool, /) -> None: ...

class DaemonClient:
    def __init__(
        self,
        socket: bytes,
        executable: bytes,
        workers: int,
        cache: int,
        reconnect_timeout: float,
        disk_cache: DiskCache,
        /,
    ) -> None: ...
    def scan(self, job: Job, /) -> ScanResult: ...
    def open_native(self, request: OpenRequest, /) -> list[_Field]: ...
    def open_snapshot(self, request: OpenRequest, requests_fd: int, /) -> None: ...
    def open_template(
        self,
        request: OpenRequest,
        argv: list[bytes],
        environment: list[bytes],
        directory: bytes,
        dataset: list[NDArray[np.uint8]],
        /,
    ) -> None: ...
    def dismiss_workers(self) -> None: ...
    def depth(self) -> int: ...
    def submit(self, requests: list[Request], /) -> None: ...
    def poll(self, request: Request, /) -> _Delivery | None: ...
    def wake(self) -> None:
        """Ends a poll that another thread is in, or else the next one."""
    def drop(self, request: Request, /) -> None: ...
    def status(self) -> tuple[str, int]:
        """Returns the daemon's status as JSON, and the number of times that a daemon has died."""
    def close(self) -> None: ...

class ForkRequest:
    """The coordinator's request for one more worker. It holds that worker's descriptors."""

    @property
    def number(self) -> int: ...
    def handed_over(self) -> None: ...
    def report_exit(self, wait_status: int, /) -> None: ...

class ForkRequests:
    def __init__(self, fd: int, /) -> None:
        """Takes ownership of the socket on which the coordinator asks for forks."""
    def fileno(self) -> int: ...
    def receive(self) -> ForkRequest | None:
        """Returns a request if one has come. Raises Dismissed if none ever will."""

class WorkerLink:
    """Its methods raise Dismissed once the coordinator has let the worker go."""

    def __init__(self, request: ForkRequest, tripwires: list[int], /) -> None:
        """Takes ownership of `tripwires`. A worker with none must be the coordinator's child."""
    @property
    def stack_fd(self) -> int: ...
    def dataset_fd(self) -> int: ...
    def next(self) -> tuple[int, int, _Samples, bytes, int]:
        """Waits for a task. Returns its seed, epoch, samples and objects, and where to write."""
    def substitutes(self) -> SubstitutePool: ...
    def slot(self, size: int, prefetch: int, /) -> NDArray[np.uint8]:
        """Returns at least the first `size` bytes of the task's slot."""
    def working(self, row: int, /) -> None:
        """Tells the coordinator which row is being loaded, or else COLLATING or WHOLE_BATCH."""
    def succeed(self, indices: list[int], size: int, /) -> None: ...
    def fail(self, error: str, /) -> None: ...
