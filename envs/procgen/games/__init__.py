"""Procgen's games on the JAX engine, a file each."""

from envs.procgen.engine.game import Game
from envs.procgen.games.bigfish import BigFish
from envs.procgen.games.coinrun import CoinRun
from envs.procgen.games.starpilot import StarPilot

GAMES: dict[str, type[Game]] = {"bigfish": BigFish, "coinrun": CoinRun, "starpilot": StarPilot}
