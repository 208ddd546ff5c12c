"""Which of several processes this is."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Rank:
    """This process's place among those that `torchrun` or `srun` started."""

    index: int = 0
    count: int = 1
    local: int = 0

    @classmethod
    def from_environment(cls) -> "Rank":
        # SLURM_NTASKS is also set in a batch script that runs one process, so go by the job step's count.
        for names in (
            ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ):
            if names[0] in os.environ and names[1] in os.environ:
                return cls(*(int(os.environ.get(name, 0)) for name in names))
        return cls()
