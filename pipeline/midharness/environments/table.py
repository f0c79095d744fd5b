"""Every environment. The first that takes a set of tasks runs it."""

from midharness.environments.embedded.environment import EmbeddedEnvironment
from midharness.environments.harbor.environment import HarborEnvironment
from midharness.environments.interface import Environment
from midharness.recipe.specs import TaskSet

ENVIRONMENTS: list[type[Environment]] = [HarborEnvironment, EmbeddedEnvironment]


def environment_for(tasks: TaskSet) -> Environment:
    return next(kind for kind in ENVIRONMENTS if kind.takes(tasks))(tasks)
