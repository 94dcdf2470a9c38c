"""Pipelines with `to_device` in them, against the same ones without."""

import itertools
import threading
import time
from unittest import mock

import numpy as np
import torch
from device.support import assert_matches, noise, raises

import feedline as fl
from feedline.core.counters import Meter
from feedline.core.spread import spreading_on
from feedline.kernels.device import transfer
from feedline.runtime.session import Session

IMAGES = noise((24, 9, 11, 3))


def rows():
    return fl.Dataset.from_tensor_slices((IMAGES, np.arange(24))).with_options(fl.Options(seed=0))


def augment(images, labels):
    return fl.image.random_flip(images) // 2 + fl.random.integers(9, dtype=np.uint8), labels


def scale(images, labels):
    return fl.image.normalize(images, 0.5, 0.25, layout="CHW"), labels


STEPS = [
    lambda ds: ds.shuffle(),
    lambda ds: ds.map(augment),
    lambda ds: ds.filter(lambda image, label: label % 5 > 0),
    lambda ds: ds.repeat(2),
    lambda ds: ds.batch(4),
    lambda ds: ds.prefetch(3),
    lambda ds: ds.map(augment, fl.AUTOTUNE),
    lambda ds: ds.skip(1),
    lambda ds: ds.for_rank(1, 2),
    lambda ds: ds.shuffle(3),
    lambda ds: ds.map(scale),
    lambda ds: ds.unbatch(),
]


def chain(device=None, start=None, stop=None):
    dataset = rows()
    for number, step in enumerate([*STEPS, lambda ds: ds]):
        dataset = dataset.to_device(device) if number == start else dataset
        dataset = step(dataset.to_host() if number == stop else dataset)
    return dataset


def test_the_line_can_stand_anywhere(device):
    host = chain()
    epochs = [list(host), list(host)]
    for start in range(len(STEPS) + 1):
        dataset = chain(device, start)
        assert_matches([list(dataset), list(dataset)], epochs, device, what=f"at {start}")
        debugged = chain(device, start).with_options(fl.Options(debug=True))
        assert_matches(list(debugged), epochs[0], device, what=f"debug, at {start}")


def test_to_host_comes_back(device):
    wanted = list(chain())
    for start, stop in (0, 0), (1, 2), (5, 7), (2, 10):
        np.testing.assert_equal(list(chain(device, start, stop)), wanted)


def test_a_state_fits_wherever_the_line_stands(device):
    wanted = list(chain())
    for done, (first, second) in itertools.product([0, 3, 9], [(5, None), (None, 1), (12, 7)]):
        elements = iter(chain(device, first))
        list(itertools.islice(elements, done))
        resumed = iter(chain(device, second).to_device(device))
        resumed.load_state_dict(elements.state_dict())
        assert_matches(list(resumed), wanted[done:], device)


def crossing(dataset):
    """The batches, and the dtypes in which images went to the device."""
    with mock.patch.object(transfer, "upload_array", wraps=transfer.upload_array) as upload:
        batches = list(dataset)
    return batches, {call.args[0].dtype.name for call in upload.call_args_list if call.args[0].size > 200}


def test_a_trailing_cast_is_done_after_the_transfer(device):
    def planar(image, label):
        return (image.astype(np.float32) / 255).transpose(2, 0, 1), label

    def cropped(image, label):
        return scale(fl.image.random_resized_crop(image, (12, 12)), label)

    for host in [
        lambda: rows().map(augment).batch(4).map(scale),
        lambda: rows().map(cropped).batch(4).prefetch(2),
        lambda: rows().map(planar).batch(6).repeat(2).take(7),
        lambda: rows().batch(4).map(lambda x, y: {"x": (x / 255 - [0.4, 0.5, 0.6]) * 4, "n": x.shape[0] + y}),
        lambda: rows().shuffle().batch(8).map(scale).for_rank(0, 2),
        lambda: rows().map(cropped).shuffle().batch(4).autotune(),
    ]:
        batches, dtypes = crossing(host().to_device(device))
        assert dtypes == {"uint8"}, host().to_device(device).explain()
        assert_matches(batches, list(host()), device)
    assert "after the transfer: normalize" in rows().map(scale).to_device(device).explain()


def test_a_ragged_batch_stays_ragged_after_a_trailing_cast(device):
    host = fl.Dataset.from_tensor_slices(IMAGES).map(lambda x: x.astype(np.float32)).ragged_batch(4)
    batches = list(host.to_device(device))
    assert not any(map(torch.is_tensor, batches))
    assert_matches(batches, list(host), device)


def test_a_cast_stays_on_the_host_where_something_needs_its_result(device):
    def used_twice(image, label):
        return (floats := image / 255), floats.mean()

    def sometimes(image, label):
        return image / 255 if label % 2 else image * 1.0

    for function in used_twice, sometimes, scale:  # the last with a short batch at the end
        host = rows().map(function).batch(5)
        assert_matches(list(host.to_device(device)), list(host), device)
    dataset = rows().map(scale).batch(4)
    list(dataset.to_device(device))
    assert next(iter(dataset))[0].dtype == np.float32


def test_an_unproved_function_gets_tensors_on_the_calling_thread_unless_it_may_run_ahead(device):
    threads = []

    def note(images, labels):
        threads.append(threading.get_ident())
        return images.permute(0, 3, 1, 2).float()

    dataset = rows().batch(4).to_device(device).map(note)
    for count, batch in enumerate(dataset, 1):
        assert len(threads) == count and batch.shape[1:] == (3, 9, 11)
    assert set(threads) == {threading.get_ident()}
    assert "called with tensors" in dataset.explain()
    threads.clear()
    assert len(list(dataset.prefetch(2))) == 6 and threading.get_ident() not in threads


def test_the_next_batch_is_made_while_this_one_is_held(device):
    second = threading.Event()
    dataset = rows().batch(4).to_device(device).map(lambda x, y: (y[0] == 4) and second.set(), fl.AUTOTUNE)
    batches = iter(dataset)
    next(batches)
    assert second.wait(60)


def test_errors_come_in_their_place_and_say_why_the_function_got_tensors(device):
    def branching(image, label):
        return image.astype(np.float32) if label == 1 else image

    elements = iter(rows().to_device(device).map(branching))
    next(elements)
    with raises(AttributeError, "astype") as caught:
        next(elements)
    assert "got torch tensors because it branches on a value" in "".join(caught.exception.__notes__)
    assert len(list(elements)) == 22
    gaps = fl.Dataset.from_sequence([np.ones(2), np.ma.array([1.0, 2], mask=[0, 1]), np.ones(2)])
    assert len(list(gaps.to_device(device).ignore_errors())) == 2


def test_shapes_and_captured_values_that_change_are_traced_again(device):
    settings = {"gain": 2}

    def scaled(x):
        return x * settings["gain"] * len(x)

    host = fl.Dataset.range(11).batch(4)
    dataset = host.to_device(device).map(scaled)
    for settings["gain"] in 2, 3:
        assert_matches(list(dataset), list(host.map(scaled)), device)


def test_text_stays_and_nothing_shares_memory(device):
    data = {"x": np.arange(6.0), "name": list("abcdef")}
    dataset = fl.Dataset.from_tensor_slices(data).batch(3).to_device(device)
    for first, second, names in dataset.map(lambda batch: (batch["x"], batch["x"][:], batch["name"])):
        first.zero_()
        assert second.sum() > 0 and names.dtype == object
    assert data["x"].sum() == 15


def test_datasets_on_the_device_and_the_host_can_be_zipped(device):
    zipped = fl.Dataset.zip(fl.Dataset.range(5).to_device(device), fl.Dataset.range(5))
    assert [int(x) for x in zipped.map(lambda a, b: a * b)] == [0, 1, 4, 9, 16]


def test_a_cache_and_inner_datasets_give_tensors_too(device):
    for step in lambda ds: ds.cache().repeat(2), lambda ds: ds.flat_map(lambda n: fl.Dataset.range(int(n))):
        host = fl.Dataset.range(4)
        assert_matches(list(step(host.to_device(device))), list(step(host)), device)


def test_a_device_that_is_not_there_says_what_to_change(device):
    with raises(ValueError, "such as"):
        rows().to_device("gpu")
    with raises(RuntimeError, "numbered from 0" if torch.cuda.is_available() else r'to_device\("cpu"\)'):
        rows().to_device("cuda:99")


def test_batches_that_were_copied_together_do_not_notice_each_others_writes(device):
    values = np.arange(4000, dtype=np.float32)
    batches = list(fl.Dataset.from_tensor_slices(values).batch(4).to_device(device))
    assert all(batch.untyped_storage().nbytes() == batch.nbytes for batch in batches)
    weight = torch.ones(4, device=device, requires_grad=True)
    loss = sum((weight * batch).sum() for batch in batches[::2])
    for batch in batches[1::2]:
        batch.zero_()
    loss.backward()
    assert weight.grad.tolist() == values.reshape(-1, 4)[::2].sum(0).tolist()


def copied_ahead(dataset, steps, pause):
    """The most batches that were on the device beyond those taken."""
    with iter(dataset) as batches:
        leads = []
        for taken in range(1, steps):
            next(batches)
            time.sleep(pause)
            [copies] = [each for each in batches.stats()["stages"] if each["label"].startswith("to_device")]
            leads.append(copies["elements"] - taken)
    return max(leads)


def test_an_ordinary_step_gets_single_batches_from_the_start(device):
    assert copied_ahead(fl.Dataset.counter().batch(4).to_device(device), 8, 0.03) <= 2


def test_batches_that_are_copied_together_keep_to_the_memory_budget(device):
    dataset = fl.Dataset.from_tensor_slices(np.ones((64, 1 << 12), np.uint8)).repeat().batch(64)
    widened = dataset.map(lambda rows: rows.astype(np.float32)).to_device(device)
    assert copied_ahead(widened.with_options(fl.Options(memory_budget=8 << 20)), 200, 0) <= 2


def test_copies_that_are_shared_among_cores_are_whole(device):
    values = np.random.default_rng(0).integers(0, 1000, (7, 501, 403), np.int32)
    arrays = [values, values[::-1], values.T, values[:1, ::2], values[:0], np.array(values[0, 0, 0])]
    session = Session(fl.Options(cpu_budget=3), Meter())
    with spreading_on(session):
        staged = [transfer.staged_copy(array, torch.device(device)) for array in arrays]
        together = transfer.upload_together(arrays, torch.device(device))
    session.join()
    for array, tensor in zip(arrays * 2, staged + together, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)
