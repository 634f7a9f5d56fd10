"""Procgen's games on the JAX engine, a file each."""

from envs.procgen.engine.game import Game
from envs.procgen.games.bigfish import BigFish
from envs.procgen.games.bossfight import BossFight
from envs.procgen.games.caveflyer import CaveFlyer
from envs.procgen.games.chaser import Chaser
from envs.procgen.games.climber import Climber
from envs.procgen.games.coinrun import CoinRun
from envs.procgen.games.dodgeball import Dodgeball
from envs.procgen.games.fruitbot import FruitBot
from envs.procgen.games.heist import Heist
from envs.procgen.games.jumper import Jumper
from envs.procgen.games.leaper import Leaper
from envs.procgen.games.maze import Maze
from envs.procgen.games.miner import Miner
from envs.procgen.games.ninja import Ninja
from envs.procgen.games.plunder import Plunder
from envs.procgen.games.starpilot import StarPilot

GAMES: dict[str, type[Game]] = {
    "bigfish": BigFish,
    "bossfight": BossFight,
    "caveflyer": CaveFlyer,
    "chaser": Chaser,
    "climber": Climber,
    "coinrun": CoinRun,
    "dodgeball": Dodgeball,
    "fruitbot": FruitBot,
    "heist": Heist,
    "jumper": Jumper,
    "leaper": Leaper,
    "maze": Maze,
    "miner": Miner,
    "ninja": Ninja,
    "plunder": Plunder,
    "starpilot": StarPilot,
}
