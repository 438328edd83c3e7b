"""The part of a Stable-Baselines3 policy that gives `predict(deterministic=True)`."""

from typing import Any

import torch

from mlpcore.importing.steps import ConversionError

_LIBRARY = "stable_baselines3"


def is_policy(model: Any) -> bool:
    """Whether it is a policy, or an algorithm that holds one. This imports nothing."""
    kinds = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(_LIBRARY)}
    return not kinds.isdisjoint({"BasePolicy", "BaseAlgorithm"})


class Actor(torch.nn.Module):  # type: ignore[misc]
    """Gives the actions for a Box, and for other spaces the scores that they are chosen by."""

    def __init__(self, model: Any) -> None:
        from gymnasium.spaces import Box
        from stable_baselines3.common.policies import ActorCriticPolicy
        from stable_baselines3.common.preprocessing import is_image_space
        from stable_baselines3.dqn.policies import DQNPolicy
        from stable_baselines3.sac.policies import SACPolicy
        from stable_baselines3.td3.policies import TD3Policy

        super().__init__()
        policy = getattr(model, "policy", model)
        kind, observed = type(policy), policy.observation_space
        if kind is ActorCriticPolicy:
            parts = [policy.pi_features_extractor, policy.mlp_extractor.policy_net]
            parts.append(policy.action_net)
            if policy.squash_output:
                parts.append(torch.nn.Tanh())
        elif kind is SACPolicy:
            actor = policy.actor
            parts = [actor.features_extractor, actor.latent_pi, actor.mu, torch.nn.Tanh()]
        elif kind is TD3Policy:
            parts = [policy.actor.features_extractor, policy.actor.mu]
        elif kind is DQNPolicy:
            parts = [policy.q_net.features_extractor, policy.q_net.q_net]
        else:
            raise ConversionError(
                f"cannot convert {kind.__name__}: pass the MlpPolicy of PPO, A2C, SAC, TD3, DDPG "
                "or DQN, or an nn.Sequential of the modules that make an action"
            )
        if not isinstance(observed, Box) or is_image_space(observed):
            raise ConversionError(f"cannot convert observations from {observed}: only plain Boxes")
        if model is not policy and model.get_vec_normalize_env() is not None:
            raise ConversionError(
                "cannot convert the model's VecNormalize: pass model.policy, "
                "and give the network normalized observations"
            )
        self.input_shape, self.parts = observed.shape, torch.nn.Sequential(*parts)
        self.squashed, self.bounds = policy.squash_output, None
        if isinstance(space := policy.action_space, Box):
            self.bounds = [torch.tensor(each).float().flatten() for each in (space.low, space.high)]

    def forward(self, observations: Any) -> Any:
        actions = self.parts(observations)
        if self.bounds is None:
            return actions
        low, high = self.bounds
        if self.squashed:
            return actions * ((high - low) / 2) + (high + low) / 2
        return actions.clamp(low, high)
