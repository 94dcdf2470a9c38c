"""`Dataset`: the fluent API. It checks arguments and builds nodes; the compiler and the runtime do the rest.

Every `name=` is accepted for tf.data's sake, and changes nothing.
"""

from __future__ import annotations

import builtins
import copy
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.compiler import bind
from feedline.compiler.explain import explain
from feedline.core import ownership, tree
from feedline.core.arguments import optional_number, tunable, whole_number
from feedline.core.columns import Objects
from feedline.core.dice import Dice
from feedline.core.frameworks import require
from feedline.core.node import Node, Pipeline
from feedline.core.options import AUTOTUNE, Options
from feedline.core.spec import as_dtype, signature_of
from feedline.ops.batch import Batch, CyclingBatch, Unbatch
from feedline.ops.choose import Choose, Pick, checked_weights
from feedline.ops.combine import Concatenate, Enumerate, Zip
from feedline.ops.filter import Filter, IgnoreErrors, Resample, TakeWhile, Unique
from feedline.ops.group import Buckets, Groups, Window
from feedline.ops.interleave import DEFAULT_CYCLE_LENGTH, Interleave
from feedline.ops.map import Annotate, Executor, Map
from feedline.ops.permute import Permute, require_positions
from feedline.ops.prefetch import Prefetch, in_parallel
from feedline.ops.rank import Share, Steps, batch_above, find_rank
from feedline.ops.repeat import Repeat
from feedline.ops.scan import Scan
from feedline.ops.shuffle import Shuffle
from feedline.ops.slice import Shard, Slice
from feedline.ops.split import split
from feedline.ops.stacking import Lister, Padder, RaggedStacker, Stacker
from feedline.ops.transfer import ToDevice, ToHost, find_device
from feedline.runtime.iterator import DatasetIterator
from feedline.runtime.preview import preview
from feedline.runtime.specs import element_spec
from feedline.service.distribute import distributed
from feedline.sources.arrays import single, slices_of
from feedline.sources.files import FileNames, file_names
from feedline.sources.generator import Generator
from feedline.sources.numbers import RandomNumbers, Range
from feedline.sources.sequence import items_of
from feedline.store import paths
from feedline.store.cache import Cache

if TYPE_CHECKING:
    from feedline.adapters.jax import JaxLoader
    from feedline.adapters.torch import TorchLoader

INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2

Function = Callable[..., Any]
_DEFAULTS = Options()


class Dataset(Pipeline):
    """A recipe for a stream of elements. Each method gives a new dataset, and each `iter` a new pass."""

    __slots__ = ()

    def __init__(self, node: Node, options: Options = _DEFAULTS) -> None:
        self._node, self._options = node, options

    def _then(self, node: Node, *others: Dataset) -> Dataset:
        return Dataset(node, _options_of([self, *others]))

    # Sources.

    @staticmethod
    def range(*args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`."""
        numbers = builtins.range(*[whole_number("each argument of range", arg) for arg in args])
        dtype = as_dtype(output_type)
        if numbers and dtype.kind in "iu":
            np.array([numbers[0], numbers[-1]], dtype)  # OverflowError, if they do not fit
        return Dataset(Range(numbers.start, numbers.stop, numbers.step, dtype))

    @staticmethod
    def counter(start: int = 0, step: int = 1, dtype: Any = np.int64, name: str | None = None) -> Dataset:
        """Counts for ever."""
        return Dataset(Range(whole_number("start", start), None, whole_number("step", step), as_dtype(dtype)))

    @staticmethod
    def random(
        seed: int | None = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> Dataset:
        """Endless random 32-bit values, as int64."""
        return Dataset(RandomNumbers(dice=_dice("random", seed, rerandomize_each_iteration)))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of arrays or lists, which may nest in tuples and dicts. Arrays are not copied."""
        return Dataset(slices_of(tensors))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element."""
        return Dataset(single(tensors))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, in each pass. With a signature, elements are cast and checked."""
        if not callable(generator):
            raise TypeError(
                "from_generator needs a function that makes a generator, so that each pass can start anew, "
                f"not {type(generator).__name__}"
            )
        signature = signature_of(output_signature, output_types, output_shapes)
        given = () if args is None else tuple(args)
        return Dataset(Generator(generator, given, signature, dice=_draws("generator")))

    @staticmethod
    def from_sequence(sequence: Any, num_parallel_calls: int | None = None) -> Dataset:
        """The items of anything with `__len__` and `__getitem__`, or of what a function makes."""
        return Dataset(items_of(sequence, tunable("num_parallel_calls", num_parallel_calls)))

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: int | None = None, name: str | None = None
    ) -> Dataset:
        """The names that match one or more globs. As in tf.data, they are shuffled unless `shuffle=False`."""
        names = file_names(file_pattern)
        dataset = Dataset(FileNames(Objects(list(names)), len(names), "list_files"))
        return dataset if shuffle is False else dataset.shuffle(seed=seed)

    # Several datasets.

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Elements side by side, nested as the datasets are, until the shortest ends."""
        if (datasets is None) == (not args):
            raise TypeError("zip takes datasets either by position or as datasets=")
        nested = datasets if datasets is not None else args[0] if len(args) == 1 else args
        nested = tuple(nested) if isinstance(nested, list) else nested
        parts = _datasets("zip", tree.leaves(nested))
        nesting = tree.map_leaves(lambda _: None, nested)
        return Dataset(Zip(tuple(part._node for part in parts), nesting), _options_of(parts))

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """These elements, then those of `dataset`."""
        [other] = _datasets("concatenate", [dataset])
        return self._then(Concatenate(_branches(self._node) + _branches(other._node)), other)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        """For each index in `choice_dataset`, the next element of that dataset."""
        parts = [*_datasets("choose_from_datasets", datasets), *_datasets("choice_dataset", [choice_dataset])]
        return Dataset(Choose(tuple(part._node for part in parts), stop_on_empty_dataset), _options_of(parts))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:
        """Each element from a dataset drawn by `weights`: a list, or a dataset of lists."""
        parts = _datasets("sample_from_datasets", datasets)
        dice = _dice("sample", seed, rerandomize_each_iteration is not False)
        if isinstance(weights, Dataset):
            choices = weights._then(Pick(weights._node, None, dice=dice))
        else:
            shares = checked_weights("weights", [1] * len(parts) if weights is None else weights)
            if len(shares) != len(parts):
                raise ValueError(f"there are {len(parts)} datasets but {len(shares)} weights")
            # One that is never drawn would never be seen to end.
            parts = list(itertools.compress(parts, shares))
            choices = Dataset(Pick(Dataset.counter()._node, tuple(filter(None, shares)), dice=dice))
        return Dataset.choose_from_datasets(parts, choices, stop_on_empty_dataset)

    # Functions of elements.

    def map(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        executor: Executor = "auto",
    ) -> Dataset:
        """`map_func` of each element. A tuple is unpacked into its arguments.

        A function that is proved pure is compiled and run in parallel by itself. For any other,
        `num_parallel_calls` is your word that its calls are independent; `executor` can then fix whether
        they run in threads or in processes. `synchronous` and `use_unbounded_threadpool` change nothing.
        """
        if executor not in ("auto", "thread", "process"):
            raise ValueError(f'executor must be "auto", "thread" or "process", not {executor!r}')
        parallel = tunable("num_parallel_calls", num_parallel_calls)
        parallel = AUTOTUNE if parallel is None and executor != "auto" else parallel
        return self._then(
            Map(self._node, _function(map_func), parallel, executor, deterministic, dice=_draws("map"))
        )

    def filter(self, predicate: Function, name: str | None = None) -> Dataset:
        """The elements for which `predicate` is true."""
        return self._then(Filter(self._annotated("filter", predicate, bool)))

    def take_while(self, predicate: Function, name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` is false."""
        return self._then(TakeWhile(self._annotated("take_while", predicate, bool)))

    def flat_map(self, map_func: Function, name: str | None = None) -> Dataset:
        """The datasets that `map_func` returns, one after another."""
        return self.interleave(map_func, cycle_length=1)

    def interleave(
        self,
        map_func: Function,
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """`block_length` elements in turn from `cycle_length` (16) of the datasets that `map_func` gives."""
        cycle = tunable("cycle_length", cycle_length)
        node = Interleave(
            self._node,
            _function(map_func),
            DEFAULT_CYCLE_LENGTH if cycle is None or cycle == AUTOTUNE else cycle,
            optional_number("block_length", block_length, 1) or 1,
            tunable("num_parallel_calls", num_parallel_calls),
            deterministic,
            dice=_draws("interleave"),
        )
        return self._then(node)

    def scan(self, initial_state: Any, scan_func: Function, name: str | None = None) -> Dataset:
        """The outputs of `state, output = scan_func(state, element)`."""
        return self._then(Scan(self._node, _function(scan_func), initial_state, dice=_draws("scan")))

    def _annotated(self, role: str, function: Function, convert: Callable[[Any], Any]) -> Node:
        return Annotate(self._node, _function(function), role=role, convert=convert, dice=_draws(role))

    # Picking and ordering.

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements; -1 takes all."""
        count = whole_number("count", count)
        return self._then(self._node if count < 0 else Slice(self._node, stop=count))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements; -1 skips all."""
        count = whole_number("count", count)
        return self.take(0) if count < 0 else self._then(Slice(self._node, start=count))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`th element, from `index`."""
        shards, index = whole_number("num_shards", num_shards, 1), whole_number("index", index, 0)
        if index >= shards:
            raise ValueError(f"index must be below num_shards, {shards}, not {index}")
        return self._then(Shard(self._node, index, None, shards, self._count_for("shard", index, shards)))

    def for_rank(self, rank: int | None = None, world_size: int | None = None) -> Dataset:
        """This rank's slice of each global batch. All ranks take the same number of steps."""
        rank, world = find_rank(rank, world_size)
        batch = batch_above(self._node)
        if batch and batch.size < world:
            raise ValueError(f"{batch} is the global batch, so it is too small to share among {world} ranks")
        stacker = batch.stacker if batch and not isinstance(batch.stacker, Lister) else Padder()
        count = self._count_for("for_rank", rank, world)
        steps = Steps(self._node, world, follows_batch=batch is not None)
        return self._then(Share(steps, rank, world, count, stacker))

    def _count_for(self, *part: Any) -> Dice:
        # Kept with the input, so that the part counts on when it is built anew for each epoch.
        return self._node.notes.setdefault(part, Dice("count"))  # type: ignore[no-any-return]

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The elements `count` times, or for ever. Each turn draws anew."""
        count = optional_number("count", count)
        return self._then(Repeat(self._node, None if count is None or count < 0 else count))

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """With no `buffer_size`, a shuffle of all positions, which holds no data. With one, tf.data's."""
        dice = _dice("shuffle", seed, reshuffle_each_iteration is not False)
        if buffer_size is None:
            instead = "Write shuffle(buffer_size), or cache() above the shuffle."
            require_positions(self._node, "shuffle() with no buffer size", instead)
            return self._then(Permute(self._node, dice=dice))
        size = whole_number("buffer_size", buffer_size)
        size = 1 << 62 if size == UNKNOWN_CARDINALITY else whole_number("buffer_size", size, 1)
        return self._then(Shuffle(self._node, size, dice=dice))

    def split(self, *fractions: float, seed: int = 0) -> tuple[Dataset, ...]:
        """Random parts of these sizes, which add up to 1. They stay disjoint in every epoch."""
        parts = split(self._node, fractions, whole_number("seed", seed), self._options.seed is not None)
        return tuple(self._then(part) for part in parts)

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """(number, element)."""
        return self._then(Enumerate(self._node, whole_number("start", start)))

    def unique(self, name: str | None = None) -> Dataset:
        """Each distinct element, the first time it comes."""
        return self._then(Unique(self._node))

    def rejection_resample(
        self,
        class_func: Function,
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """(class, element), with elements dropped so that the classes come as often as `target_dist` says."""
        target = checked_weights("target_dist", target_dist)
        initial = None if initial_dist is None else checked_weights("initial_dist", initial_dist)
        if initial is not None and len(initial) != len(target):
            raise ValueError(f"target_dist has {len(target)} classes but initial_dist has {len(initial)}")
        classes = self._annotated("class", class_func, operator.index)
        return self._then(Resample(classes, target, initial, dice=_dice("resample", seed, True)))

    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None, *, limit: int | None = None
    ) -> Dataset:
        """Skips, counts and logs the elements that are errors. After `limit` of them in a pass, it raises."""
        if share := next((node for node in self._node.walk() if isinstance(node, Share)), None):
            raise ValueError(
                f"below {share}, ignore_errors would make the ranks take different numbers of steps: "
                "put it above batch"
            )
        return self._then(IgnoreErrors(self._node, log_warning, optional_number("limit", limit, 0)))

    # Batches and groups.

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> Dataset:
        """Stacks elements along a new first axis, or gives each list of them to `collate_fn`."""
        if collate_fn is None:
            return self._batched(batch_size, drop_remainder, Stacker())
        return self._batched(batch_size, drop_remainder, Lister()).map(
            collate_fn, num_parallel_calls, deterministic
        )

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Batches arrays of different sizes, padded to the longest or to `padded_shapes`."""
        return self._batched(batch_size, drop_remainder, Padder(padded_shapes, padding_values))

    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """Batches arrays of different sizes as they are, in object arrays."""
        return self._batched(batch_size, drop_remainder, RaggedStacker())

    def _batched(self, size: int, drop_remainder: bool, stacker: Stacker) -> Dataset:
        return self._then(
            Batch(self._node, whole_number("batch_size", size, 1), bool(drop_remainder), stacker)
        )

    def unbatch(self, name: str | None = None) -> Dataset:
        """Splits each element along its first axis."""
        return self._then(Unbatch(self._node))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """The same rows in batches of another size, or of sizes that go round a list."""
        if not np.ndim(batch_size):
            return self.unbatch().batch(batch_size, drop_remainder)  # type: ignore[arg-type]
        sizes = tuple(whole_number("batch_size", size, 1) for size in np.asarray(batch_size))
        if not sizes:
            raise ValueError("the list of batch sizes is empty")
        return self._then(CyclingBatch(Unbatch(self._node), sizes, bool(drop_remainder)))

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Datasets of `size` elements, `stride` apart, starting every `shift`; one for each leaf."""
        size, stride = whole_number("size", size, 1), whole_number("stride", stride, 1)
        shift = optional_number("shift", shift, 1) or size
        return self._then(Window(self._node, size, shift, stride, bool(drop_remainder), Dataset))

    def group_by_window(
        self,
        key_func: Function,
        reduce_func: Function,
        window_size: int | None = None,
        window_size_func: Callable[[Any], int] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """What `reduce_func(key, dataset)` returns for each `window_size` elements with one integer key."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("pass either window_size or window_size_func")
        size = window_size_func or whole_number("window_size", window_size, 1)
        return self._then(Groups(self._annotated("key", key_func, operator.index), size, Dataset)).flat_map(
            reduce_func
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Function,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths fall between the same two boundaries."""
        boundaries = tuple(whole_number("each boundary", boundary) for boundary in bucket_boundaries)
        sizes = tuple(whole_number("each batch size", size, 1) for size in bucket_batch_sizes)
        if len(sizes) != len(boundaries) + 1:
            raise ValueError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} batch sizes, not {len(sizes)}"
            )
        if list(boundaries) != sorted(boundaries):
            raise ValueError(f"bucket_boundaries must rise, but they are {list(boundaries)}")
        lengths = self._annotated("length", element_length_func, operator.index)
        padder = Padder(padded_shapes, padding_values)
        return self._then(
            Buckets(lengths, boundaries, sizes, padder, pad_to_bucket_boundary, no_padding, drop_remainder)
        )

    # Speed.

    def prefetch(self, buffer_size: int = AUTOTUNE, name: str | None = None) -> Dataset:
        """Lets all that is above run up to `buffer_size` elements ahead of the consumer."""
        depth = whole_number("buffer_size", buffer_size, AUTOTUNE)
        return self._then(Prefetch(self._node, depth) if depth else self._node)

    def autotune(self, cache: bool = True) -> Dataset:
        """Your word that every function above is independent per element: all run in parallel and ahead.

        With `cache`, costly work that is proved deterministic is kept between passes, as far as it fits.
        """
        return self._then(Prefetch(in_parallel(self._node), remember=bool(cache)))

    def distribute(self, address: str, use_local: bool = False, *, timeout: float = 300.0) -> Dataset:
        """Runs the reads and transforms above on the Ray cluster at `address`. The stream stays the same.

        It is your word that the functions above are independent per element. With `use_local`, this machine's
        spare cores work too. After `timeout` seconds with no workers, it raises.
        """
        return self._then(distributed(self._node, address, use_local, timeout))

    # Keeping elements.

    def cache(
        self, filename: Any = "", name: str | None = None, *, version: Any = None, freeze: bool = False
    ) -> Dataset:
        """Keeps the elements of the first whole pass for later ones: in memory, or in `filename`.

        A file is written again when the files, code or constants above it change. `version` vouches for
        what cannot be fingerprinted, and `freeze` allows random functions above.
        """
        if filename is None or (isinstance(filename, str | bytes) and not filename):
            return self._cached("cache()", None, False, version, freeze)
        path = paths.local_path("cache", filename)
        return self._cached(f"cache({path!r})", paths.cache_file(path, self._node), False, version, freeze)

    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: Function | None = None,
        shard_func: Function | None = None,
        name: str | None = None,
        *,
        version: Any = None,
        freeze: bool = False,
    ) -> Dataset:
        """As `cache`, but the folder `path` keeps a file for each pipeline that has used it."""
        paths.check_compression(compression)
        if reader_func is not None:
            warnings.warn(
                "a snapshot keeps its order and ignores reader_func: add shuffle() below it", stacklevel=2
            )
        folder = paths.local_path("snapshot", path)
        return self._cached(f"snapshot({folder!r})", folder, True, version, freeze)

    def _cached(
        self, title: str, place: str | None, is_snapshot: bool, version: Any, freeze: bool
    ) -> Dataset:
        node, version = self._node, paths.checked_version(version)
        return self._then(Cache(node, title, place, is_snapshot, version, bool(freeze), as_written=node))

    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Function | None = None,
        checkpoint_args: Any = None,
    ) -> None:
        """Writes one pass into the folder `path`, for `load`. What was there stays until it is complete."""
        from feedline.store.saved import Save

        paths.check_compression(compression)
        source = self._node if shard_func is None else self._annotated("shard", shard_func, operator.index)
        node = Save(source, paths.local_path("save", path), shard_func is not None)
        with iter(self._then(node)) as writing:
            next(writing, None)

    @staticmethod
    def load(
        path: Any,
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Callable[[Dataset], Dataset] | None = None,
        wait: bool = False,
    ) -> Dataset:
        """What `save`, `cache` or `snapshot` wrote at `path`, whatever has changed since. It is indexable."""
        from feedline.store import saved

        paths.check_compression(compression)
        node = saved.load(paths.local_path("load", path), element_spec, wait)
        if reader_func is None:
            return Dataset(node)
        shards = Dataset.from_tensor_slices([Dataset(shard) for shard in saved.shards_of(node)])
        return _datasets("the result of reader_func", [reader_func(shards)])[0]

    # Devices and frameworks.

    def to_device(self, device: Any) -> Dataset:
        """Arrays become tensors on this torch device, and what is below runs there, ahead of the consumer.

        A function that can be traced is lowered to torch, with NumPy's dtypes. Any other receives tensors.
        """
        return self._then(ToDevice(self._node, find_device(device)))

    def to_host(self) -> Dataset:
        """Back to NumPy arrays after `to_device`. Without one above, it changes nothing."""
        return self._then(self._node if self._node.device is None else ToHost(self._node))

    def to_torch(self) -> TorchLoader:
        """Stands where a `DataLoader` would. It has `len`, `set_epoch` and a state to save and load."""
        require("torch", "to_torch")
        from feedline.adapters.torch import TorchLoader

        return TorchLoader(self)

    def to_jax(self, sharding: Any = None, *, prefetch: int = 1) -> JaxLoader:
        """A loader of JAX arrays, sent `prefetch` batches ahead to a device, a `Sharding` or one per leaf."""
        require("jax", "to_jax")
        from feedline.adapters.jax import JaxLoader

        return JaxLoader(self, sharding, whole_number("prefetch", prefetch, 0))

    def to_tf(self, output_signature: Any = None) -> Any:
        """A `tf.data.Dataset`. Its spec is `element_spec`, unless you give one."""
        require("tensorflow", "to_tf")
        from feedline.adapters.tensorflow import tf_dataset

        return tf_dataset(self, output_signature)

    def to_keras(self, output_signature: Any = None) -> Any:
        """For Keras 3's `fit`, `evaluate` and `predict`. Only its TensorFlow back end reads the signature."""
        require("keras", "to_keras")
        from feedline.adapters.keras import KerasBatches

        return KerasBatches(self, output_signature)

    # The dataset as a whole.

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Sets options for the whole pipeline, above and below."""
        if not isinstance(options, Options):
            raise TypeError(f"with_options needs fl.Options, not {type(options).__name__}")
        return Dataset(self._node, self._options.merge(options))

    def options(self) -> Options:
        return copy.copy(self._options)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass draw as pass number `epoch` does. Later ones go on from there."""
        bind.set_epoch(self._node, whole_number("epoch", epoch, 0))

    def apply[Result](self, transformation_func: Callable[[Dataset], Result]) -> Result:
        return transformation_func(self)

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(self._node, self._options)

    def as_numpy_iterator(self) -> DatasetIterator:
        """The same as `iter`: elements are NumPy's already."""
        return iter(self)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """The last of `state = reduce_func(state, element)`."""
        with iter(self) as elements:
            return functools.reduce(
                reduce_func, elements, ownership.writable(ownership.independent(initial_state))
            )

    def get_single_element(self, name: str | None = None) -> Any:
        elements = list(iter(self.take(2)))
        if len(elements) != 1:
            raise ValueError(f"the dataset has {'more than one element' if elements else 'no elements'}")
        return elements[0]

    def cardinality(self, *, scan: bool = False) -> np.int64:
        """How many elements there are: -1 for endless, -2 if that cannot be known without reading them.

        Files are indexed to count their records only with `scan`, or if iterating would index them anyway.
        """
        length = self._node.length(scan or any(node.fetches_input for node in self._node.walk()))
        return np.int64(
            UNKNOWN_CARDINALITY if length is None else INFINITE_CARDINALITY if length == math.inf else length
        )

    def __len__(self) -> int:
        # `list` and progress bars ask for this too, so it must not read all the files by itself.
        length = int(self.cardinality())
        if length == INFINITE_CARDINALITY:
            raise TypeError("the dataset's length is infinite")
        if length == UNKNOWN_CARDINALITY:
            raise TypeError("the dataset's length is unknown; cardinality(scan=True) counts records in files")
        return length

    def __bool__(self) -> bool:
        return True

    @property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each leaf. Where it is not declared, it is taken from the first elements."""
        return element_spec(self._node, self._options)

    def explain(self) -> str:
        """What will run, where, and why a function was not compiled."""
        return explain(preview(self._node, self._options), self._options)

    def __repr__(self) -> str:
        return f"<Dataset {self._node.label()}>"


def _function(function: Any) -> Function:
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")
    return function  # type: ignore[no-any-return]


def _dice(kind: str, seed: int | None, draws_anew: bool | None) -> Dice:
    return Dice(kind, optional_number("seed", seed), fixed=not draws_anew)


def _draws(kind: str) -> Dice:
    """For the `fl` random functions that a user's function may call."""
    return Dice(kind, decides_order=False)


def _datasets(operation: str, values: Iterable[Any]) -> list[Dataset]:
    values = [values] if isinstance(values, Dataset) else list(values)
    for value in values:
        if not isinstance(value, Dataset):
            raise TypeError(f"{operation} needs datasets, not {type(value).__name__}")
    if not values:
        raise ValueError(f"{operation} needs at least one dataset")
    return values


def _options_of(datasets: Sequence[Dataset]) -> Options:
    return functools.reduce(Options.merge, [dataset._options for dataset in datasets])


def _branches(node: Node) -> tuple[Node, ...]:
    # Datasets that are joined one by one in a loop would otherwise nest as deep as they are many.
    return node.sources if isinstance(node, Concatenate) else (node,)
