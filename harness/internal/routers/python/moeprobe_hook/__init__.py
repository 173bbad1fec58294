"""Records the experts that PyTorch engines choose, from inside their processes.

It is a guest: it never waits for moeprobe, and turns itself off on any failure of its own.
"""

import os

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
