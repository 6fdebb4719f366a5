"""Trains pytorch-forecasting's DeepAR, and prints its losses."""

import lightning.pytorch as lightning
from pytorch_forecasting import DeepAR, TimeSeriesDataSet
from pytorch_forecasting.data.examples import generate_ar_data

losses = []


class Recorder(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        losses.append(outputs["loss"].item())


lightning.seed_everything(0)
series = TimeSeriesDataSet(
    generate_ar_data(n_series=20, timesteps=100),
    time_idx="time_idx",
    target="value",
    group_ids=["series"],
    time_varying_unknown_reals=["value"],
    min_encoder_length=20,
    max_encoder_length=40,
    max_prediction_length=10,
)
trainer = lightning.Trainer(
    accelerator="cpu",
    max_steps=20,
    callbacks=[Recorder()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(DeepAR.from_dataset(series, hidden_size=30, rnn_layers=2), series.to_dataloader(batch_size=32))
print(losses)
