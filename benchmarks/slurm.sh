#!/usr/bin/env bash
# Start a single-node Slurm cluster on the loopback interface, run the command in the arguments, wait for its jobs,
# and stop the cluster. The exit status is nonzero if a job failed, was cancelled or timed out.
# Requires root and the Debian packages slurm-wlm and munge. For example:
#   benchmarks/slurm.sh speechbrain-ser train hparams/quickstart.yaml --launcher slurm --slurm_cpus 1
set -euo pipefail
state_directory=$(mktemp -d)
chmod 755 "$state_directory"
export SLURM_CONF=$state_directory/slurm.conf
node_name=$(hostname -s)

cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$node_name(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state_directory/munge.socket
StateSaveLocation=$state_directory/controller
SlurmdSpoolDir=$state_directory/node
SlurmctldPidFile=$state_directory/controller.pid
SlurmdPidFile=$state_directory/node.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$state_directory/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$node_name NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

trap 'kill $(jobs -p) 2>/dev/null' EXIT
mungekey --create --keyfile "$state_directory/munge.key"
munged --foreground --force --key-file "$state_directory/munge.key" --socket "$state_directory/munge.socket" \
    --pid-file "$state_directory/munge.pid" --seed-file "$state_directory/munge.seed" 2>"$state_directory/munge.log" &
sleep 1
slurmctld -D 2>"$state_directory/controller.log" &
slurmd -D 2>"$state_directory/node.log" &
if ! timeout 60 sh -c 'until sinfo --noheader --format %t 2>/dev/null | grep -qx idle; do sleep 1; done'; then
    tail "$state_directory"/*.log
    exit 1
fi

"$@"
while [ -n "$(squeue --noheader)" ]; do sleep 2; done
grep -oE 'JobState=\S+' "$state_directory/jobs.txt" | sort | uniq -c
! grep -qE 'JobState=(FAILED|CANCELLED|TIMEOUT)' "$state_directory/jobs.txt"
