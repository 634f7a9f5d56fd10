"""PPO with a GRU, on a task that shows its cue only at the first step.

python examples/gru.py
jaxrl ppo --env MemoryChain-bsuite --memory flax.linen:GRUCell --lstm-size 32
"""

import flax.linen as nn

import jaxrl


def main(total_steps=100_000, **settings):
    memory = nn.GRUCell(32)
    return jaxrl.train(
        "MemoryChain-bsuite", "ppo", memory=memory, total_steps=total_steps, **settings
    )


if __name__ == "__main__":
    main()
