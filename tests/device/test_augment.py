import copy

import torch

import feedline as fl
from feedline.nn import Augment


def jitter(images):
    return fl.image.random_resized_crop(fl.image.random_affine(images, degrees=30, flip=True), (8, 10))


def test_it_draws_anew_in_training_and_rests_in_eval_mode(device):
    model = torch.nn.Sequential(Augment(jitter, channels_first=True), torch.nn.Identity())
    images = torch.rand(1, 3, 8, 10, device=device).repeat(4, 1, 1, 1)
    torch.manual_seed(0)
    first, second = model(images), model(images)
    assert first.shape == images.shape and first.device == images.device
    assert not torch.equal(first, second) and not torch.equal(first[0], first[1])
    torch.manual_seed(0)
    assert torch.equal(copy.deepcopy(model)(images), first)
    assert model.eval()(images) is images


def test_labels_pass_through_the_function_too(device):
    layer = Augment(lambda x, y: fl.image.mixup(x, y, num_classes=3, seed=1), channels_first=True)
    images, labels = torch.rand(3, 1, 5, 5, device=device), torch.arange(3, device=device)
    mixed, soft = layer(images, labels)
    torch.testing.assert_close(mixed, (soft[:, :, None, None, None] * images).sum(1))
    assert not torch.equal(layer(images, labels)[1], soft)
    assert layer.eval()(images, labels)[1] is labels


def test_gradients_flow_through_it_and_autocast_changes_nothing(device):
    layer, images = Augment(jitter), torch.rand(2, 9, 9, 3, device=device, requires_grad=True)
    torch.manual_seed(0)
    result = layer(images)
    result.sum().backward()
    # Each result is a mean of pixels.
    torch.testing.assert_close(images.grad.sum().item(), float(result.numel()), rtol=1e-4, atol=0)
    torch.manual_seed(0)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(layer(images), result)


def test_compiling_the_model_does_not_freeze_the_draws(device):
    model = torch.compile(torch.nn.Sequential(Augment(jitter), torch.nn.ReLU()), backend="eager")
    images = torch.rand(2, 9, 9, 3, device=device)
    assert not torch.equal(model(images), model(images))
