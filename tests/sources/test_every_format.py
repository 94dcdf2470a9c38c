"""What all readers of record files have in common."""

import gzip
import itertools
import json
import shutil

import pytest
from sources.support import FORMATS, PACKERS, number_of, numbers, outcomes, write_numbered

import feedline as fl

COUNTS = [500, 0, 1, 299]
ALL = list(range(sum(COUNTS)))
DEBUG = fl.Options(debug=True)


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def read(format):
    return FORMATS[format][1]


@pytest.fixture
def paths(format, tmp_path):
    return write_numbered(tmp_path / "data", format, COUNTS)


def state_after(dataset, steps):
    iterator = iter(dataset)
    assert len(list(itertools.islice(iterator, steps))) == steps
    state = json.dumps(iterator.state_dict())
    iterator.close()
    assert len(state) < 4000
    return json.loads(state)


def resumed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state)
    return iterator


def test_every_way_to_name_files(read, paths, format):
    folder = paths[0].parent
    for files in (
        paths,
        folder / "part-*",
        f"{folder}/part-{{00..03}}.{format}",
        f"file://{folder}/part-*",
        [f"{folder}/part-0[01].*", *map(str, paths[2:])],
        fl.Dataset.list_files(f"{folder}/*", shuffle=False),
        fl.Dataset.from_tensor_slices([str(path).encode() for path in paths]),
    ):
        assert numbers(read(files)) == ALL
    assert numbers(read(paths[0])) == ALL[:500]


def test_a_set_of_names_is_sorted(read, format, tmp_path):
    paths = write_numbered(tmp_path, format, [1] * 12)
    assert numbers(read(set(paths))) == ALL[:12]
    assert list(fl.Dataset.list_files(frozenset(paths), shuffle=False)) == list(map(str, paths))


def test_no_files_is_an_error(read, tmp_path):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        read(tmp_path / "*.none")
    with pytest.raises(ValueError, match="empty"):
        read([])


def test_reading_ahead_and_debugging_keep_the_order(read, paths):
    assert numbers(read(paths, num_parallel_reads=fl.AUTOTUNE)) == ALL
    assert numbers(read(paths).with_options(DEBUG)) == ALL


@pytest.mark.parametrize("reads", [2, 3])
def test_parallel_reads_interleave_as_tf_data_does(tf, read, paths, tmp_path, reads):
    texts = list(map(str, write_numbered(tmp_path / "tf", "text", COUNTS)))
    expected = numbers(tf.data.TextLineDataset(texts, num_parallel_reads=reads).as_numpy_iterator())
    assert numbers(read(paths, num_parallel_reads=reads)) == expected


def test_inside_interleave(read, paths):
    dataset = fl.Dataset.from_tensor_slices(list(map(str, paths))).interleave(read, 1)
    assert numbers(dataset) == ALL


def test_a_global_shuffle_is_the_permutation_of_positions(read, paths):
    expected = [int(number) for number in fl.Dataset.range(len(ALL)).shuffle(seed=3)]
    assert expected != ALL
    assert numbers(read(paths).shuffle(seed=3)) == expected
    assert numbers(read(paths).shuffle(seed=3).with_options(DEBUG).take(40)) == expected[:40]


def test_split(read, paths):
    train, test = map(numbers, read(paths).split(0.75, 0.25))
    assert (len(test), sorted(train + test)) == (200, ALL)


def test_random_draws_do_not_depend_on_how_records_are_reached(read, paths):
    def draws(dataset):
        noisy = dataset.map(lambda record: (record, fl.random.uniform())).with_options(fl.Options(seed=1))
        return {number_of(record): float(draw) for record, draw in noisy}

    in_order = draws(read(paths))
    assert len(set(in_order.values())) == len(ALL)
    assert draws(read(paths, num_parallel_reads=fl.AUTOTUNE)) == in_order
    assert draws(read(paths).shard(3, 1)).items() <= in_order.items()


@pytest.mark.parametrize("reads", [None, fl.AUTOTUNE, 2])
def test_resumes_anywhere(read, paths, reads):
    expected = numbers(read(paths, num_parallel_reads=reads))
    for steps in (0, 1, 170, 333, 500, 501, 799, 800):
        state = state_after(read(paths, num_parallel_reads=reads), steps)
        assert numbers(resumed(read(paths, num_parallel_reads=reads), state)) == expected[steps:]


def test_resumes_twice(read, paths):
    iterator = resumed(read(paths), state_after(read(paths), 333))
    next(iterator)
    assert numbers(resumed(read(paths), json.loads(json.dumps(iterator.state_dict())))) == ALL[334:]


def test_resumes_a_global_shuffle(read, paths):
    expected = numbers(read(paths).shuffle(seed=1))
    state = state_after(read(paths).shuffle(seed=1), 123)
    assert numbers(resumed(read(paths).shuffle(seed=1), state)) == expected[123:]


def test_a_copy_resumes_and_changed_files_do_not(read, paths, format, tmp_path):
    state = state_after(read(paths), 400)
    shutil.copytree(paths[0].parent, tmp_path / "copy")
    assert numbers(resumed(read(tmp_path / "copy" / "*"), state)) == ALL[400:]
    write_numbered(paths[0].parent, format, [450])
    with pytest.raises(ValueError, match="files"):
        next(resumed(read(paths), state))


@pytest.mark.parametrize("format", ["text", "fixed", "tar", "csv", "jsonl", "tfrecord"])
@pytest.mark.parametrize("packer", PACKERS)
def test_compressed_files(read, paths, packer):
    for path in paths:
        path.write_bytes(PACKERS[packer](path.read_bytes()))
    assert numbers(read(paths)) == ALL
    assert numbers(resumed(read(paths), state_after(read(paths), 444))) == ALL[444:]
    with pytest.raises(ValueError, match=r"compressed.*shuffle\("):
        read(paths).shuffle()


@pytest.mark.parametrize("format", ["text", "fixed", "tar", "csv", "jsonl", "tfrecord"])
def test_a_cut_compressed_file_gives_whole_records_then_an_error(read, paths):
    packed = gzip.compress(paths[0].read_bytes())
    paths[0].write_bytes(packed[: len(packed) // 2])
    found = outcomes(read(paths))
    *before, error = found[:-300]
    assert 100 < len(before) < 400
    assert numbers(before + found[-300:]) == ALL[: len(before)] + ALL[500:]
    assert (error.path, error.record) == (str(paths[0]), len(before))
    assert "cut off" in error.cause


@pytest.mark.parametrize("format", ["fixed", "tar", "tfrecord"])
def test_a_lost_tail_is_one_error_in_order_and_under_a_shuffle(read, paths, caplog):
    paths[0].write_bytes(paths[0].read_bytes()[:100_001])
    found = outcomes(read(paths))
    [error] = [each for each in found if isinstance(each, Exception)]
    assert (error.path, error.record) == (str(paths[0]), found.index(error))
    assert "cut off" in error.cause
    assert sorted(map(str, outcomes(read(paths).shuffle(seed=0)))) == sorted(map(str, found))
    assert numbers(read(paths).ignore_errors()) == ALL[: error.record] + ALL[500:]
    assert "the rest of" in caplog.text


def test_a_file_that_vanishes_is_an_error_in_its_place(read, paths):
    dataset = read(paths)
    paths[2].unlink()
    found = outcomes(dataset)
    assert isinstance(found.pop(500), FileNotFoundError)
    assert numbers(found) == ALL[:500] + ALL[501:]
