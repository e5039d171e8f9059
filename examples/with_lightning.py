"""Lightning takes an fa.Loader as it is. The loader shards itself, and Lightning adds no sampler to it."""

import argparse

import lightning
import torch
import torch.nn.functional as F

import fastaug as fa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10", help="a data set with train and test splits")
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

    def validation_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = batch
        logits = self.model(images)
        accuracy = (logits.argmax(1) == labels).float().mean()
        # Ranks may differ by a batch. Lightning weighs these by batch size, and reduces them after the last.
        figures = {"val_loss": F.cross_entropy(logits, labels), "val_accuracy": accuracy}
        self.log_dict(figures, prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


augment = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip(), fa.AugMix()])
train = fa.Loader(args.data, args.batch_size, split="train", size=32, transform=augment, shuffle=True)
val = fa.Loader(args.data, args.batch_size, split="val", size=32)
model = Classifier(len(train.classes))
trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices)
trainer.fit(model, train, val)
val_loss = trainer.callback_metrics["val_loss"]
trainer.print(f"val loss {val_loss:.3f}, accuracy {trainer.callback_metrics['val_accuracy']:.1%}")
