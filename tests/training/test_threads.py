import os
import subprocess
import sys

_OPENMP_THREADS = """
import lightgbm, sklearn.cluster, threadpoolctl, xgboost
from edge.system.jobs import limit_jobs
from export.models.train import TrainingJob
from training.threads import thread_pool

def most():
    return max(each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "openmp")

before = most()
limit_jobs(1)
TrainingJob((), None, None, "aps", 0, False)
with thread_pool() as pool:
    print(before, most(), pool.apply(most))
"""


def test_one_job_keeps_openmp_to_one_thread_in_the_command_and_in_its_pools():
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    assert subprocess.check_output([sys.executable, "-c", _OPENMP_THREADS], env=environment).split() == [
        b"4",
        b"1",
        b"1",
    ]
