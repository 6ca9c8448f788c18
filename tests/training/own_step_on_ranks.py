"""Run by torchrun: an optimizer's own step must give what the plain step gives."""

import torch
import torch.distributed as dist

from riskzoo_core import Data, Split, registry, train


class OwnStep(registry.load("first_order")):
    def step(self, losses, indices=None, closure=None):
        return super().step(closure(), indices)


registry.register("optimizers", "own", OwnStep)
dist.init_process_group("gloo")
torch.manual_seed(0)
data = Data({"train": Split(torch.randn(21, 3), 50 * torch.randn(21))})
options = {"model": "mlp:hidden=4", "torch_optimizer": "sgd", "lr": 0.1, "epochs": 2, "l2": 0.1}
options |= {"clip": 1.0, "anneal": 0.6, "device": "cpu"}
# A batch of one row leaves the second process without any.
for sizes in ({"batch_size": 11, "micro_batch_size": 3}, {"batch_size": 1}):
    own, plain = (
        train(data, "cvar:alpha=0.5", o, **options, **sizes) for o in ("own", "first_order")
    )
    torch.testing.assert_close(own.predictor.model.state_dict(), plain.predictor.model.state_dict())
dist.destroy_process_group()
