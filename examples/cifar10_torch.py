"""Trains a small network on CIFAR-10 with PyTorch."""

import torch
from cifar10_input import arguments, datasets
from torch import nn


def network():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, 10),
    )


def train_step(model, optimizer, images, labels):
    optimizer.zero_grad()
    # NHWC with its axes renamed is torch's channels_last, so nothing is copied.
    nn.functional.cross_entropy(model(images.permute(0, 3, 1, 2)), labels).backward()
    optimizer.step()


@torch.no_grad()
def accuracy(model, loader):
    hits = [model(images.permute(0, 3, 1, 2)).argmax(1) == labels for images, labels in loader]
    return torch.cat(hits).float().mean().item()


def main():
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    train, held_out = (dataset.to_device(options.device).to_torch() for dataset in datasets(options.data))

    torch.manual_seed(0)
    model = network().to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for epoch in range(options.epochs):
        for images, labels in train:
            train_step(model, optimizer, images, labels)
        print(f"epoch {epoch + 1}: held-out accuracy {accuracy(model, held_out):.3f}")


if __name__ == "__main__":
    main()
