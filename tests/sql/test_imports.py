"""What must be imported before a worker's threads start."""

import subprocess
import sys


def test_the_orm_is_not_left_for_a_handlers_thread_to_import():
    """Half imported, it makes `bindparam` raise on every other thread, which stops the worker."""
    program = "import sys, duraspec.sql; sys.exit('sqlalchemy.orm' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
