"""The script that runs the demo agent.

Python compiles a script anew at each start, which for `agent.py` would be a quarter of that start.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    __import__("agent").main()
