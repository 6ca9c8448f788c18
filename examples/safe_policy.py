"""Learn to prefer a sure reward to a gamble that pays more on average.

One action always pays 0.8. The other pays a normal amount with mean 1 and deviation 2, whose worst
10% average -2.5. Training on the mean reward picks the gamble, and training on CVaR the sure thing.
"""

import torch

from riskzoo_core import advantages

EPISODES = 64


def chance_of_safe_action(risk: str) -> float:
    torch.manual_seed(0)
    logits = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.05)
    for _ in range(400):
        policy = torch.distributions.Categorical(logits=logits)
        actions = policy.sample((EPISODES,))
        rewards = torch.where(actions == 0, 0.8, 1 + 2 * torch.randn(EPISODES))
        loss = -(advantages(risk, rewards) * policy.log_prob(actions)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return logits.softmax(0)[0].item()


if __name__ == "__main__":
    for risk in ("mean", "cvar:alpha=0.1"):
        print(f"{risk:15} takes the safe action {chance_of_safe_action(risk):.1%} of the time")
