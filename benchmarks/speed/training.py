"""Training, and storing a model."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import dabounds as dab
from benchmarks.speed.jobs import job, shifted


def plain_dann(first_layers, width, source, ys, target, *, n_steps, rate, weight):
    """The network, the loss and the schedules of `dab.DANN`, in an ordinary torch loop. Gives the target's labels."""
    device = source.device
    extractor = nn.Sequential(*first_layers, nn.LayerNorm(width, elementwise_affine=False), nn.ReLU(), nn.Dropout(0.3))
    head = nn.Linear(width, 10)
    discriminator = nn.Sequential(nn.Linear(width, min(width, 128)), nn.ReLU(), nn.Linear(min(width, 128), 1))
    parts = nn.ModuleList([extractor, head, discriminator]).to(device)
    optimiser = torch.optim.SGD(parts.parameters(), rate, momentum=0.9, nesterov=True, weight_decay=5e-4)
    labels = torch.tensor(ys, device=device)
    is_source = (torch.arange(128, device=device) < 64).float()
    for step in range(n_steps):
        optimiser.param_groups[0]["lr"] = dab.nn.learning_rate_schedule(step / n_steps, rate)
        source_rows = torch.randint(len(source), (64,))
        target_rows = torch.randint(len(target), (64,))
        features = extractor(torch.cat([source[source_rows], target[target_rows]]))
        domain = discriminator(dab.nn.reverse_gradient(features, weight * dab.nn.reversal_schedule(step / n_steps)))
        loss = nn.functional.cross_entropy(head(features[:64]), labels[source_rows])
        loss = loss + 2 * nn.functional.binary_cross_entropy_with_logits(domain[:, 0], is_source)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        return head(extractor.eval()(target)).argmax(dim=1).cpu().numpy()


def stacked_accuracy(estimator, shift, n_seeds):
    models = dab.fit_many(estimator, shift.Xs, shift.ys, X_target=shift.Xt, seeds=range(n_seeds))
    return np.mean([model.score(shift.Xt, shift.yt) for model in models])


@job(
    "fit_many",
    "DANN on digits, {0} seeds, width {1}, 300 steps, in {2}",
    (1, 64, "float32"),
    (16, 64, "float32"),
    (16, 256, "float32"),
    (16, 256, "bfloat16"),
    (64, 64, "float32"),
)
def fit_many(n_seeds, width, precision, device):
    """The loop is always in float32."""
    Xs, ys, Xt, yt = shift = dab.datasets.blended_digits()
    options = {"hidden": (width,), "dropout": 0.3, "n_steps": 300, "weight": 0.3, "learning_rate": 0.01}
    estimator = dab.DANN(bfloat16=precision == "bfloat16", device=device, **options)

    def one_seed(seed):
        torch.manual_seed(seed)
        scale = np.sqrt(Xs.var(axis=0).mean())
        source, target = (torch.tensor((X - Xs.mean(axis=0)) / scale, device=device).float() for X in (Xs, Xt))
        layers = [nn.Linear(Xs.shape[1], width)]
        return plain_dann(layers, width, source, ys, target, n_steps=300, rate=0.01, weight=0.3)

    def one_by_one():
        return np.mean([one_seed(seed) == yt for seed in range(n_seeds)])

    return partial(stacked_accuracy, estimator, shift, n_seeds), {"a torch loop for each seed": one_by_one}


def small_convolutional_network():
    torch.manual_seed(0)
    layers = []
    for n_in, n_out in ((1, 16), (16, 32)):
        layers += [nn.Conv2d(n_in, n_out, 5), nn.BatchNorm2d(n_out), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten())


@job(
    "fit_many",
    "DANN with {0} as its backbone, {1} seeds, 28 x 28, {2} steps",
    ("your own module", 5, 150),
    ("digits", 5, 150),
    gpu_sizes=[(backbone, n_seeds, 500) for backbone in ("your own module", "digits") for n_seeds in (1, 4)],
)
def convolutional(backbone, n_seeds, n_steps, device):
    """The loop trains the same module, from the same options. One short run is too noisy to compare accuracies on."""
    Xs, ys, Xt, yt = dab.datasets.blended_digits()
    Xs, Xt = (nn.functional.interpolate(torch.tensor(X).float().view(-1, 1, 8, 8), 28) for X in (Xs, Xt))
    options = {"dropout": 0.3, "n_steps": n_steps, "weight": 0.3, "learning_rate": 0.02, "backbone_rate": 1}
    own = backbone != "digits"
    estimator = dab.DANN(backbone=small_convolutional_network() if own else backbone, device=device, **options)

    def one_seed(seed):
        module = small_convolutional_network() if own else dab.nn.DigitNetwork()
        torch.manual_seed(seed)
        layers = [module, nn.Dropout(0.3), nn.Linear(512, 256)]
        return plain_dann(layers, 256, Xs.to(device), ys, Xt.to(device), n_steps=n_steps, rate=0.02, weight=0.3)

    def one_by_one():
        return np.mean([one_seed(seed) == yt for seed in range(n_seeds)])

    shift = dab.datasets.Shift(Xs, ys, Xt, yt)
    return partial(stacked_accuracy, estimator, shift, n_seeds), {"a torch loop for each seed": one_by_one}


@job("load_model", "saved and loaded, {0:,} inputs", (10,), (2000,))
def load_model(width):
    Xs, ys, Xt, _ = shifted(2000, width)
    model, folder = dab.MDD(n_steps=50, random_state=0).fit(Xs, ys, X_target=Xt), tempfile.TemporaryDirectory()

    def ours():
        model.save(path := Path(folder.name, "model"))
        return dab.load_model(path).n_features_in_

    def pickled():
        (path := Path(folder.name, "pickle")).write_bytes(pickle.dumps(model))
        return pickle.loads(path.read_bytes()).n_features_in_

    return ours, {"`pickle`, which is unsafe": pickled}
