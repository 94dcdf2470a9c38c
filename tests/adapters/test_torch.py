import numpy as np
import pytest
import torch
from adapters.support import listed, numbers

import feedline as fl


def test_tensors_lie_on_the_batchs_own_memory(monkeypatch):
    handed = []
    original = fl.runtime.iterator.DatasetIterator.__next__

    def watched(self):
        handed.append(original(self))
        return handed[-1]

    monkeypatch.setattr(fl.runtime.iterator.DatasetIterator, "__next__", watched)
    tensors = list(fl.Dataset.from_tensor_slices(np.ones((8, 300))).map(lambda x: x * 2).batch(4).to_torch())
    assert [tensor.data_ptr() for tensor in tensors] == [array.ctypes.data for array in handed]


def test_editing_a_tensor_does_not_reach_the_source():
    data = np.arange(6.0).reshape(3, 2)
    for tensor in fl.Dataset.from_tensor_slices(data).batch(2).to_torch():
        tensor.zero_()
    assert data.sum() == 15


def test_each_kind_of_leaf():
    element = {
        "swapped": np.arange(3, dtype=">i4"),
        "backwards": np.arange(4.0).reshape(1, 4)[::-1],
        "text": "ab",
        "when": np.datetime64("2020-01-01"),
        "flag": np.True_,
    }
    [batch] = fl.Dataset.from_generator(lambda: [element] * 2).batch(2).to_torch()
    assert batch["swapped"].dtype == torch.int32 and batch["swapped"].tolist() == [[0, 1, 2]] * 2
    assert batch["backwards"].tolist() == [[[0, 1, 2, 3]]] * 2
    assert batch["text"] == ["ab", "ab"] and batch["when"].dtype.kind == "M"
    assert batch["flag"].dtype == torch.bool
    [ragged] = fl.Dataset.range(1, 4).map(lambda n: np.arange(n)).ragged_batch(3).to_torch()
    assert [row.tolist() for row in ragged] == [[0], [0, 1], [0, 1, 2]] and torch.is_tensor(ragged[0])


def test_missing_values_are_not_turned_into_numbers():
    with pytest.raises(ValueError, match="missing values"):
        list(fl.Dataset.from_generator(lambda: [np.ma.array([1, 2], mask=[0, 1])]).to_torch())


def test_a_dataloader_may_wrap_it_only_without_workers():
    wrapped = torch.utils.data.DataLoader(numbers(seed=0).to_torch(), batch_size=None)
    assert listed(wrapped) == listed(numbers(seed=0))
    with pytest.raises(RuntimeError, match="cannot run in a DataLoader's workers"):
        list(torch.utils.data.DataLoader(fl.Dataset.range(4).to_torch(), batch_size=None, num_workers=1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("stop", "is_sized"), [(7, True), (10, True), (10, False)])
def test_lightning_trains_validates_and_resumes(tmp_path, stop, is_sized):
    import lightning

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(())), [], 0

        def training_step(self, batch):
            self.seen += listed([batch])
            return self.weight * batch[1].mean()

        def validation_step(self, batch):
            self.validated += 1

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def build():
        return numbers(seed=0) if is_sized else numbers(seed=0).filter(lambda x, noise: x[0] >= 0)

    def fit(checkpoint=None):
        model = Recorder()
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path,
            "{step}",
            save_top_k=-1,
            every_n_train_steps=None if (stop, is_sized) == (10, True) else stop,
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saver], **quiet)
        trainer.fit(model, build().to_torch(), numbers().to_torch(), ckpt_path=checkpoint)
        return model

    whole, dataset = fit(), build()
    assert whole.seen == [batch for _ in range(3) for batch in listed(dataset)]
    assert whole.validated == 2 + 3 * 5
    resumed = fit(tmp_path / f"step={stop}.ckpt")
    assert resumed.seen == whole.seen[stop:]
    assert resumed.weight == whole.weight
