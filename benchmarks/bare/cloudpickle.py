from numba.cloudpickle import *  # noqa: F403
