import numpy as np
import pytest
from import_kit import assert_matches, names, randomized, rows

from mlpcore import ConversionError, from_torch

sb3 = pytest.importorskip("stable_baselines3")
gymnasium = pytest.importorskip("gymnasium")
pytestmark = pytest.mark.filterwarnings("error::UserWarning:mlpcore")


def made(algorithm, environment, **settings):
    settings |= {} if algorithm in ("PPO", "A2C") else {"buffer_size": 10}
    own = {"net_arch": [8, 8]} | settings.pop("policy", {})
    model = getattr(sb3, algorithm)("MlpPolicy", environment, policy_kwargs=own, **settings)
    randomized(model.policy)
    return model


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("PPO", {}),
        ("A2C", {"use_sde": True, "policy": {"squash_output": True}}),
        ("SAC", {}),
        ("SAC", {"use_sde": True}),
        ("TD3", {}),
    ],
)
def test_actions_are_those_of_predict(algorithm, settings):
    low, high = np.float32([-0.1]), np.float32([0.3])
    environment = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), low, high)
    model, x = made(algorithm, environment, **settings), 3 * rows(200, 3)
    model.policy(model.policy.obs_to_tensor(x)[0])  # which leaves results in the policy
    expected = model.predict(x, deterministic=True)[0]
    assert expected.std() > 0.001
    assert_matches(from_torch(model), x, expected)


@pytest.mark.parametrize(("algorithm", "hidden"), [("PPO", "tanh"), ("DQN", "relu")])
def test_a_discrete_action_is_the_largest_score(algorithm, hidden):
    model, x = made(algorithm, "Acrobot-v1"), 3 * rows(200, 6)
    net = from_torch(model.policy)
    assert names(net) == ["Linear", hidden, "Linear", hidden, "Linear"]
    np.testing.assert_array_equal(net(x).argmax(1), model.predict(x, deterministic=True)[0])


def test_refusals():
    with pytest.raises(ConversionError, match=r"observations from Discrete\(16\)"):
        from_torch(made("PPO", "FrozenLake-v1"))
    environments = sb3.common.vec_env.DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])
    with pytest.raises(ConversionError, match="VecNormalize"):
        from_torch(made("PPO", sb3.common.vec_env.VecNormalize(environments)))
