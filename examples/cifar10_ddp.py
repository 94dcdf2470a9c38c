"""Trains on CIFAR-10 in several processes, and goes on from its checkpoint if there is one.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/cifar10_ddp.py DATA --checkpoint run.pt
"""

from pathlib import Path

import torch
import torch.distributed as dist
from cifar10_input import arguments, datasets
from cifar10_torch import accuracy, network, train_step

STEPS_BETWEEN_SAVES = 20


def save(parts, path):
    """All ranks are at the same step, and a loader's state fits every rank. So one of them saves."""
    if dist.get_rank() == 0:
        draft = path.with_suffix(".part")
        torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
        draft.replace(path)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--rendezvous", default="env://", help="init_process_group's init_method")
    options = parser.parse_args()
    dist.init_process_group("gloo", options.rendezvous)

    train, held_out = datasets(options.data)
    loader = train.for_rank().to_torch()

    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)
        print(f"going on in epoch {loader.epoch + 1}", flush=True)

    for epoch in range(loader.epoch, options.epochs):
        for step, (images, labels) in enumerate(loader, 1):
            train_step(model, optimizer, images, labels)
            if step % STEPS_BETWEEN_SAVES == 0:
                save(parts, options.checkpoint)
        save(parts, options.checkpoint)
        if dist.get_rank() == 0:
            score = accuracy(model.module, held_out.to_torch())
            print(f"epoch {epoch + 1}: held-out accuracy {score:.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
