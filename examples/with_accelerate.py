"""Accelerate: `accelerate launch with_accelerate.py`. The loader shards itself; prepare() leaves it alone."""

import argparse

import torch
import torch.nn.functional as F
from accelerate import Accelerator

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128, help="for each process")
args = parser.parse_args()

accelerator = Accelerator()
augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
loader = fa.Loader(
    args.data, args.batch_size, size=32, transform=augment, shuffle=True, device=accelerator.device
)
model = fa.create_model("wrn-10-1", len(loader.classes))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for epoch in range(args.epochs):
    for images, labels in loader:
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
    accelerator.print(f"epoch {epoch + 1}: loss {loss:.3f}")
accelerator.end_training()
