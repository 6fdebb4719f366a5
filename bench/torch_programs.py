"""The PyTorch models of programs.py. Each is given the one line, `caulk.torch.enable()`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gpytorch
import torch
import torchaudio
import transformers
from program import Program
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

import caulk.torch

# A model, and a call of it that gives floating results.
Model = tuple[nn.Module, Callable[[], Sequence[Tensor]]]

_LINEAR_ALGEBRA = ("linalg_cholesky_ex", "linalg_solve_triangular", "cholesky_solve", "cholesky_inverse")


class Operations(TorchDispatchMode):
    """Records a model's recurrent layers, factorisations and solves, so that they can be repeated alone."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls: list[Callable[[], object]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(operator, *args, **(kwargs or {}))
        if operator.overloadpacket.__name__ in _LINEAR_ALGEBRA:
            self._calls.append(torch.no_grad()(call))
        return call()

    def note_layer(self, layer: nn.Module, args: tuple[Any, ...]) -> None:
        x, trains = args[0].detach().requires_grad_(args[0].requires_grad), torch.is_grad_enabled()

        def call() -> None:
            with torch.set_grad_enabled(trains):
                y = layer(x, *args[1:])[0]
            if trains:
                torch.autograd.grad(y, [*layer.parameters(), *[x][: x.requires_grad]], y.detach())

        self._calls.append(call)

    def repeat(self) -> None:
        for call in self._calls:
            call()


def as_program(build: Callable[[bool, bool], Model], device: str, trains: bool) -> Program:
    """`build` is told whether its inputs may be large, and whether it is to train."""
    torch.manual_seed(0)
    with torch.device(device):
        model, call = build(device == "cuda", trains)
    model.train(trains)

    def step() -> Sequence[Tensor]:
        model.zero_grad()
        with torch.set_grad_enabled(trains):
            results = call()
        if trains:
            torch.autograd.backward([result.square().mean() for result in results])
        return [p.grad for p in model.parameters() if p.grad is not None] if trains else results

    operations = Operations()
    with operations, ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.RNNBase):
                hooks.enter_context(layer.register_forward_pre_hook(operations.note_layer))
        step()
    return Program(step, step, operations.repeat, caulk.torch.enable)


def encodec(is_large: bool, trains: bool) -> Model:
    """Its quantiser has no gradient and turns rounding into other codes, so it decodes fixed ones."""
    model = transformers.EncodecModel(transformers.EncodecConfig())
    audio = torch.randn(4, 1, 240_000) if is_large else torch.randn(1, 1, 24_000)
    for layer in model.quantizer.layers:
        layer.codebook.embed.normal_()
    with torch.no_grad():
        codes = model.encode(audio).audio_codes

    def code() -> Sequence[Tensor]:
        model.encode(audio)
        return [model.decode(codes, [None]).audio_values]

    return model, (lambda: [model.decoder(model.encoder(audio))]) if trains else code


def squim(is_large: bool, _trains: bool) -> Model:
    model = torchaudio.models.squim_objective_base()
    speech = torch.randn(4, 64_000) if is_large else torch.randn(1, 8_000)
    # With random weights its scores barely depend on its LSTMs, so their output is compared too.
    features: list[Tensor] = []
    model.dprnn.register_forward_hook(lambda _module, _inputs, output: features.append(output))
    return model, lambda: [*model(speech), features.pop()]


def demucs(is_large: bool, _trains: bool) -> Model:
    model = torchaudio.models.hdemucs_high(["drums", "bass", "other", "vocals"])
    music = torch.randn(1, 2, 441_000 if is_large else 44_100)
    return model, lambda: [model(music)]


def deepspeech(is_large: bool, _trains: bool) -> Model:
    model = torchaudio.models.DeepSpeech(n_feature=161)
    features = torch.randn(16, 1, 500, 161) if is_large else torch.randn(1, 1, 50, 161)
    return model, lambda: [model(features)]


def wavernn(is_large: bool, _trains: bool) -> Model:
    """It is given the waveform, as in training and scoring."""
    model = torchaudio.models.WaveRNN(upsample_scales=[5, 5, 8], n_classes=512, hop_length=200, n_freq=80)
    rows, frames = (16, 6) if is_large else (1, 2)
    waveform, spectrogram = torch.randn(rows, 1, 200 * frames), torch.randn(rows, 1, 80, frames + 4)
    return model, lambda: [model(waveform, spectrogram)]


class Policy(nn.Module):
    """An actor and critic with a memory, as recurrent PPO has."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh())
        self.memory = nn.LSTM(256, 256)
        self.actor, self.critic = nn.Linear(256, 18), nn.Linear(256, 1)

    def forward(self, observations: Tensor) -> list[Tensor]:
        state = self.memory(self.features(observations))[0]
        return [self.actor(state).log_softmax(-1), self.critic(state)]


def policy(is_large: bool, _trains: bool) -> Model:
    model = Policy()
    return model, partial(model, torch.randn(128, 64 if is_large else 8, 64))


class Processes(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: Tensor, y: Tensor) -> None:
        batch = y.shape[:1]
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
        self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(batch_shape=batch), batch_shape=batch
        )

    def forward(self, x: Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def gaussian_processes(is_large: bool, trains: bool) -> Model:
    """Each has 64 observations. Inference fits them anew, and predicts at 16 points."""
    count = 4096 if is_large else 64
    x, y, points = torch.randn(count, 64, 3), torch.randn(count, 64), torch.randn(count, 16, 3)
    model = Processes(x, y)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def predict() -> Sequence[Tensor]:
        model.set_train_data(x, y)
        posterior = model(points)
        return [posterior.mean, posterior.variance]

    return model, (lambda: [evidence(model(x), y)]) if trains else predict


PROGRAMS: dict[str, Callable[[str, bool], Program]] = {
    name: partial(as_program, build)
    for name, build in {
        "EnCodec": encodec,
        "SQUIM": squim,
        "Hybrid Demucs": demucs,
        "DeepSpeech": deepspeech,
        "WaveRNN": wavernn,
        "Policy": policy,
        "GPyTorch": gaussian_processes,
    }.items()
}
