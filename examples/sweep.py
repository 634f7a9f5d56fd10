"""Eight learning rates with four seeds each, trained as one program: `python examples/sweep.py`."""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import jaxrl
from jaxrl import envs


def main(total_steps=100_000, out="sweep.png"):
    def run(key, rate):
        env = envs.make("CartPole-v1")
        training = jaxrl.make_train(env, "ppo", learning_rate=rate, total_steps=total_steps)
        return training.run(key)[1]

    keys, rates = jax.random.split(jax.random.key(0), 4), jnp.logspace(-4.5, -1, 8)
    over_seeds = jax.vmap(run, in_axes=(0, None))
    metrics = jax.jit(jax.vmap(over_seeds, in_axes=(None, 0)))(keys, rates)
    returns = np.ma.masked_invalid(metrics["episode_return"])  # [rate, seed, update]

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="environment steps", ylabel="return, mean of four seeds")
    colours = colormaps["viridis"](np.linspace(0, 1, len(rates)))
    for rate, by_seed, colour in zip(rates, returns, colours, strict=True):
        axes.plot(metrics["timesteps"][0, 0], by_seed.mean(0), color=colour, label=f"{rate:.0e}")
    figure.legend(title="learning rate", loc="outside right upper", frameon=False)
    figure.savefig(out)
    print(f"Curves: {out}")
    return returns


if __name__ == "__main__":
    main()
