import torch

from training.learning.muon import BatchedMuon


def test_batched_muon_takes_the_steps_of_pytorchs():
    """PyTorch's computes in bf16, so they agree only that closely."""
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((4, 24), (4, 24), (24, 4), (40, 4), (4, 4))]
    ours, theirs = ([torch.nn.Parameter(each.clone()) for each in start] for _ in range(2))
    options = {"lr": 0.1, "weight_decay": 0.1, "momentum": 0.8}
    optimisers = BatchedMuon(ours, **options), torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **options)
    for _ in range(3):
        for number, (own, other) in enumerate(zip(ours[:-1], theirs, strict=False)):
            own.grad = torch.randn_like(own) * 100**-number
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for first, own, other in zip(start, ours, theirs, strict=True):
        assert (own - other).norm() <= 0.05 * (first - other).norm()
