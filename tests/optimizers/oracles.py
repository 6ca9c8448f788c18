"""Optima from cvxpy, which shares no code with the product."""

import cvxpy as cp
import numpy as np
import torch
from optimizers.problems import MU


def optimum(problem, risk):
    """Return the weights that minimise ``risk``, a function of a vector of losses."""
    x, y = problem.x.numpy(), problem.y.numpy()
    w = cp.Variable(x.shape[1])
    losses = cp.logistic(-cp.multiply(y, x @ w)) if problem.logistic else cp.square(x @ w - y)
    cp.Problem(cp.Minimize(risk(losses) + MU / 2 * cp.sum_squares(w))).solve(solver="CLARABEL")
    return torch.tensor(w.value)


def cvar(alpha):
    eta = cp.Variable()
    return lambda losses: eta + cp.mean(cp.pos(losses - eta)) / alpha


def cressie_read(alpha, k):
    eta, p = cp.Variable(), k / (k - 1)
    return lambda losses: eta + cp.pnorm(cp.pos(losses - eta), p) / (alpha * losses.size) ** (1 / p)


def entropic(t):
    return lambda losses: (cp.log_sum_exp(t * losses) - np.log(losses.size)) / t


def worst_group(groups):
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    return lambda losses: cp.max(cp.hstack([cp.mean(losses[rows]) for rows in members]))


def marginal(alpha, edges, limits):
    """The dual form, with a flow along each edge."""
    eta, flows = cp.Variable(), cp.Variable(len(limits))

    def risk(losses):
        n = losses.size
        incidence = np.zeros((n, len(limits)))
        incidence[edges[0], np.arange(len(limits))] = 1
        incidence[edges[1], np.arange(len(limits))] = -1
        excess = cp.pos(losses - incidence @ flows - eta)
        return eta + cp.norm(excess) / (alpha * np.sqrt(n)) + limits @ cp.abs(flows) / n

    return risk


def marginal_value(losses, alpha, edges, limits):
    """The primal form: the worst admissible weights for fixed losses."""
    v, n = cp.Variable(len(losses), nonneg=True), len(losses)
    bounds = [cp.mean(v) == 1, cp.norm(v) <= np.sqrt(n) / alpha]
    bounds.append(cp.abs(v[edges[0]] - v[edges[1]]) <= limits)
    return cp.Problem(cp.Maximize(v @ losses / n), bounds).solve(solver="CLARABEL")
