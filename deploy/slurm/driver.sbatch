#!/usr/bin/env bash
#SBATCH --job-name=bnsp-driver
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=8G
#SBATCH --time=2-00:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --output=bnsp-%j.log

# Holds the scheduler, and submits the workers as jobs of their own. Submit it again to resume.
set -euo pipefail

# Slurm runs a copy of this script, so it cannot look for the cluster file beside itself.
if (($# < 2)); then
    echo "Usage: sbatch driver.sbatch PIPELINE.toml CLUSTER.toml [OPTIONS]" >&2
    exit 2
fi

# With exec, bnsp gets the signal before the time limit, and its exit status is the job's.
exec bnsp run "$1" --cluster "$2" "${@:3}"
