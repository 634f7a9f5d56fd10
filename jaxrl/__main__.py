"""The `jaxrl` command: `jaxrl NAME ...` is `python -m train.NAME ...`, from any folder."""

import os
import sys

from jaxrl.imports.shadowed import run_ours
from jaxrl.support.errors import suggestion

COMMANDS = {
    "ppo": "train PPO",
    "ugtc": "train PPO with uncertainty-gated temporal credit",
    "ppg": "train PPG",
    "dcpg": "train DCPG, whose value learns only in phases",
    "plr": "train PPO with Prioritized Level Replay",
    "drac": "train PPO with DrAC's augmentation",
    "plr-drac": "train PPO with both",
    "a2c": "train A2C",
    "dqn": "train DQN",
    "pqn": "train PQN",
    "sac": "train SAC",
    "td3": "train TD3",
    "bc": "train by behavioural cloning",
    "dt": "train a Decision Transformer",
    "agent": "train an agent of your own",
    "evaluate": "play a trained policy",
    "export": "write a policy as StableHLO, ONNX and safetensors",
    "report": "compare runs",
    "study": "train and compare a grid of environments, methods and seeds",
    "record": "record demonstrations",
    "describe": "print an environment's contract, and check it",
    "minihack": "train MiniHack's six baselines",
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help"):
        listed = "".join(f"  {command:<10}{purpose}\n" for command, purpose in COMMANDS.items())
        sys.stdout.write(f"usage: jaxrl NAME ...\n\n{listed}\njaxrl NAME --help lists its flags.\n")
        return
    if name not in COMMANDS:
        hint = suggestion(name, COMMANDS) or " `jaxrl --help` lists them."
        print(f"error: There is no command {name}.{hint}", file=sys.stderr)
        sys.exit(2)
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # As `python -m` does, for `module:Class`.
    del sys.argv[1]
    run_ours(f"train.{name.replace('-', '_')}")


if __name__ == "__main__":
    main()
