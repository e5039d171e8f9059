"""Lightning takes an fa.Loader as it is. The loader shards itself, and Lightning adds no sampler to it."""

import argparse

import lightning
import torch
import torch.nn.functional as F

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128, help="for each device")
parser.add_argument("--devices", type=int, default=1)
args = parser.parse_args()


class Classifier(lightning.LightningModule):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.model = fa.create_model("wrn-10-1", num_classes)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = F.cross_entropy(self.model(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
loader = fa.Loader(args.data, args.batch_size, size=32, transform=augment, shuffle=True)
model = Classifier(len(loader.classes))
trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices)
trainer.fit(model, loader)
