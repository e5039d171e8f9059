"""A plain PyTorch loop, in which fa.Loader stands where DataLoader stood."""

import argparse

import torch
import torch.nn.functional as F

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10", help="a data set with train and test splits")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()

augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
train = fa.Loader(args.data, args.batch_size, split="train", size=32, transform=augment, shuffle=True)
test = fa.Loader(args.data, args.batch_size, split="test", size=32)
model = fa.create_model("wrn-10-1", len(train.classes)).to(train.device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(args.epochs):
    model.train()
    for images, labels in train:  # already on the device
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum() for images, labels in test)
    print(f"epoch {epoch + 1}: loss {loss:.3f}, test accuracy {right / test.num_samples:.1%}")
