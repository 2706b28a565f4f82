"""Work in other processes, on this machine or on Slurm."""
