"""Fine-tunes a pretrained image classifier on pictures in one folder for each class."""

import argparse
from pathlib import Path

import timm
import torch

import feedline as fl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def splits(root):
    """The classes, and the pictures for training and for validation. The two never share a picture."""
    if (root / "train").is_dir() and (root / "val").is_dir():
        train = fl.ImageFolderDataset(root / "train")
        return train.classes, train, fl.ImageFolderDataset(root / "val", classes=train.classes)
    pictures = fl.ImageFolderDataset(root)
    return pictures.classes, *pictures.split(0.8, 0.2)


def datasets(root, size, batch):

    def augment(data, label):
        image = fl.image.random_resized_crop(fl.image.decode(data), size, scale=(0.35, 1))
        return fl.image.normalize(fl.image.random_flip(image), MEAN, STD, layout="CHW"), label

    def centre(data, label):
        image = fl.image.center_crop(fl.image.resize(fl.image.decode(data), size * 8 // 7), size)
        return fl.image.normalize(image, MEAN, STD, layout="CHW"), label

    classes, train, validation = splits(root)
    return (
        classes,
        train.shuffle().map(augment).batch(batch, drop_remainder=True).with_options(fl.Options(seed=0)),
        validation.map(centre).batch(batch),
    )


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    return torch.cat([model(images).argmax(1) == labels for images, labels in loader]).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds <class>/<picture>, or train/ and val/ that do")
    parser.add_argument(
        "--model", default="resnet18.a1_in1k", help="a timm model with ImageNet's mean and std"
    )
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    classes, *parts = datasets(options.root, options.size, options.batch)
    train, validation = (part.to_device(options.device).to_torch() for part in parts)

    torch.manual_seed(0)
    model = timm.create_model(options.model, pretrained=True, num_classes=len(classes)).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train))
    for epoch in range(options.epochs):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: validation accuracy {accuracy(model, validation):.3f}")


if __name__ == "__main__":
    main()
