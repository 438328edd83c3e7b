"""The settings, clock and evaluation of sac.py, with Stable-Baselines3 as the learner."""

import sac
from stable_baselines3 import SAC


def train(steps, width, seed):
    model = SAC(
        "MlpPolicy",
        "Pendulum-v1",
        learning_rate=sac.RATE,
        buffer_size=steps,
        learning_starts=sac.WARM_UP,
        batch_size=sac.BATCH,
        tau=sac.TAU,
        gamma=sac.DISCOUNT,
        target_entropy=sac.TARGET_ENTROPY,
        policy_kwargs={"net_arch": [width, width]},
        seed=seed,
        device="cpu",
    ).learn(steps)
    return lambda state: model.predict(state, deterministic=True)[0]


if __name__ == "__main__":
    sac.main(train)
