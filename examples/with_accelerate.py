"""Accelerate: `accelerate launch with_accelerate.py`. The loader shards itself; prepare() leaves it alone."""

import argparse

import torch
import torch.nn.functional as F
from accelerate import Accelerator

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10", help="a data set with train and test splits")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128, help="for each process")
parser.add_argument("--accumulate", type=int, default=1, help="batches for each update")
args = parser.parse_args()

accelerator = Accelerator(gradient_accumulation_steps=args.accumulate)
augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
options = {"batch_size": args.batch_size, "size": 32, "device": accelerator.device}
train = fa.Loader(args.data, split="train", transform=augment, shuffle=True, **options)
val = fa.Loader(args.data, split="val", **options)
model = fa.create_model("wrn-10-1", len(train.classes))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
model, optimizer, train, val = accelerator.prepare(model, optimizer, train, val)

for epoch in range(args.epochs):
    model.train()
    for images, labels in train:
        with accelerator.accumulate(model):
            accelerator.backward(F.cross_entropy(model(images), labels))
            optimizer.step()
            optimizer.zero_grad()

    # Ranks may differ by a batch, so each adds up its own figures, and they meet after the loop.
    network, totals = accelerator.unwrap_model(model).eval(), torch.zeros(3, device=accelerator.device)
    with torch.no_grad():
        for images, labels in val:
            logits = network(images)
            totals[0] += F.cross_entropy(logits, labels) * len(labels)
            totals[1] += (logits.argmax(1) == labels).sum()
            totals[2] += len(labels)
    loss, right, count = accelerator.reduce(totals, "sum")
    accelerator.print(f"epoch {epoch + 1}: val loss {loss / count:.3f}, accuracy {right / count:.1%}")
accelerator.end_training()
