from zlib import *  # noqa: F403
