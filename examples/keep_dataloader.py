"""Keep your DataLoader: its workers only decode, and fastaug augments and mixes whole batches."""

import argparse

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder with one subfolder of images for each class")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)

if __name__ == "__main__":  # DataLoader's workers may import this file
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = ImageFolder(args.data, v2.Compose([v2.Resize(32), v2.CenterCrop(32), v2.PILToTensor()]))
    loader = DataLoader(dataset, args.batch_size, shuffle=True, num_workers=2, persistent_workers=True)

    augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
    mix = fa.RMix(len(dataset.classes))
    model = fa.create_model("wrn-10-1", len(dataset.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    for epoch in range(args.epochs):
        for images, labels in loader:
            images = augment(images.to(device))  # uint8, with a draw for each image
            images, targets = mix(images / 255, labels.to(device))
            loss = F.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: loss {loss:.3f}")
