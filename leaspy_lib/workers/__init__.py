"""Independent jobs, such as folds and replicates, on every core or on a cluster.

The caller starts on the jobs at once. If they look like outlasting the start of another Python, it starts processes,
which take jobs once they are ready: so it never waits for one to start. Every job has one thread wherever it runs,
so results do not depend on the workers, and a job that spreads jobs of its own does them itself.
"""

from leaspy_lib.workers.spreading import begin, locally, one_thread, spread, stand_by, using

__all__ = ["begin", "locally", "one_thread", "spread", "stand_by", "using"]
