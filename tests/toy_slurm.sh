#!/usr/bin/env bash
# Runs a command beside a one-node SLURM with two stand-in GPUs. Needs root, slurm-wlm and munge.
# Private namespaces keep it from the network and from a real cluster's files.
set -euo pipefail

if [ -z "${RISKGEN_TOY_SLURM:-}" ]; then
  RISKGEN_TOY_SLURM=$(mktemp -d) exec unshare --mount --net --uts "$0" "$@"
fi
dir=$RISKGEN_TOY_SLURM

stop() {
  scancel --me || true
  for daemon in "${pids[@]}"; do kill "$daemon" || true; done
  wait
  rm -rf "$dir"
}

hostname localhost
ip link set lo up
# With 127.0.0.1 alone, SLURM cannot resolve names.
ip address add 127.0.0.2/8 dev lo

chmod 755 "$dir"
mkdir "$dir"/{etc,state,spool}
mknod "$dir/gpu0" c 1 3
mknod "$dir/gpu1" c 1 3
echo "Name=gpu Type=fake File=$dir/gpu[0-1]" >"$dir/etc/gres.conf"
cat >"$dir/etc/slurm.conf" <<CONF
ClusterName=toy
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$dir/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
GresTypes=gpu
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MinJobAge=3600
KillWait=3
NodeName=localhost CPUs=8 RealMemory=64000 Gres=gpu:fake:2 Features=fast,faster
PartitionName=main Nodes=localhost Default=YES
PartitionName=cards Nodes=localhost
CONF
# The plugin's inner srun drops SLURM_CONF, so the files must be in their usual place.
mount --bind "$dir/etc" /etc/slurm

pids=()
trap stop EXIT
mungekey --create --keyfile "$dir/munge.key"
munged --foreground --key-file "$dir/munge.key" --socket "$dir/munge.sock" \
  --pid-file "$dir/munged.pid" --seed-file "$dir/munge.seed" 2>"$dir/munged.log" &
pids+=($!)
for _ in {1..50}; do [ -S "$dir/munge.sock" ] || sleep 0.1; done
slurmctld -D 2>"$dir/slurmctld.log" &
pids+=($!)
slurmd -D -N localhost 2>"$dir/slurmd.log" &
pids+=($!)

for _ in {1..30}; do
  if sinfo --noheader --format %t | grep -q '^idle$'; then
    "$@"
    exit
  fi
  sleep 1
done
tail "$dir"/*.log >&2
exit 1
