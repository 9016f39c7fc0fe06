"""A Lightning model that notes which samples it is given. Labels are sample numbers."""

import torch
from lightning.pytorch import LightningModule, Trainer

import clock


class Recorder(LightningModule):
    def __init__(self, one_cycle=False, pause=0.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.one_cycle, self.pause, self.trained, self.validated = one_cycle, pause, [], []

    def training_step(self, batch, batch_idx):
        if isinstance(batch, dict):  # of several loaders
            batch = [torch.cat(values) for values in zip(*batch.values(), strict=True)]
        self.trained.append(batch[1].tolist())
        clock.sleep(self.pause)
        return (self.weight - batch[0].mean()) ** 2

    def validation_step(self, batch, batch_idx):
        self.validated.append(batch[1].tolist())
        self.log("sum", batch[1].float().sum(), reduce_fx="sum", sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return batch[1].tolist()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        if not self.one_cycle:
            return optimizer
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 0.1, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0, **quiet, **options})
