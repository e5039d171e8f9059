"""Adversarial training of a timm model: AugRmixAT takes the place of the loss function."""

import argparse

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10")
parser.add_argument("--model", default="resnet18")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()

augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip()])
loader = fa.Loader(args.data, args.batch_size, size=32, transform=augment, shuffle=True, drop_last=True)
classes = len(loader.classes)
# The attack's radius is for pixels in [0, 1], so normalisation goes inside the model.
model = torch.nn.Sequential(
    fa.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    timm.create_model(args.model, pretrained=False, num_classes=classes),
).to(loader.device)
method = fa.AugRmixAT(classes, lambda1=1, lambda2=1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for epoch in range(args.epochs):
    for images, labels in loader:
        loss = method(model, images, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch + 1}: loss {loss:.3f}")
