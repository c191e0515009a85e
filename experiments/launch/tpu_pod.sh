#!/usr/bin/env bash
# Trains on a pod of spot TPUs, and makes the pod again whenever it has been preempted.
#   POD=mine ZONE=us-west4-a TYPE=v5litepod-16 VERSION=v2-alpha-tpuv5-lite \
#     experiments/launch/tpu_pod.sh train --config distarc:ms1mv2 \
#     --data gs://BUCKET/faces_emore --workdir gs://BUCKET/run
# Run it in a clone. The job outlives this script, which takes it up again if it is repeated.
# Each host writes to ~/hyperspace.log. The pod is left running, so delete it afterwards.
set -uo pipefail
: "${POD:?}" "${ZONE:?}" "${TYPE:?}" "${VERSION:?}" "${ATTEMPTS:=100}" "${PAUSE:=60}"
: "${EXTRAS:=tpu,pretrained,datasets,tensorflow,explore,tensorboard}"

tpu() { gcloud compute tpus tpu-vm "$@" --zone="$ZONE"; }
on_all_hosts() { tpu ssh "$POD" --worker=all --command="$1"; }
state() { tpu describe "$POD" --format='value(state)' 2>/dev/null; }

# The images' own Python may be older than 3.11, so uv brings one.
install() {
  tpu scp "$archive" "$POD:hyperspace.tar.gz" --worker=all &&
    on_all_hosts "rm -rf hyperspace_jax && tar -xzf hyperspace.tar.gz &&
      python3 -m pip install --quiet --user uv &&
      python3 -m uv venv --quiet --clear --python 3.13 hyperspace-env &&
      python3 -m uv pip install --quiet --python hyperspace-env \
        --constraint hyperspace_jax/constraints.txt gcsfs './hyperspace_jax[$EXTRAS]'"
}

# The job holds a lock for as long as it lives, and then leaves its exit status.
start() {
  local job="$command > hyperspace.log 2>&1; echo \$? > hyperspace.status"
  on_all_hosts "rm -f hyperspace.status; exec 9> hyperspace.lock && flock --nonblock 9 &&
    echo $name > hyperspace.name &&
    { setsid nohup bash -c $(printf %q "$job") < /dev/null > /dev/null 2>&1 & }"
}

# A line for each host: "running" and its job's name, an exit status, or "lost". Hosts that cannot
# be reached give none.
poll() {
  on_all_hosts 'if flock --nonblock hyperspace.lock true
    then echo "job $(cat hyperspace.status 2> /dev/null || echo lost)"
    else echo "job running $(cat hyperspace.name)"; fi' 2> /dev/null | sed -n 's/^job //p'
}

# Waits for the job's end, and sets `found`. It fails if the pod has gone.
await() {
  while [[ $(state) == READY ]]; do
    found=$(poll) && [[ $found != *running* ]] && return
    sleep "$PAUSE"
  done
  false
}

archive=$(mktemp) && trap 'rm -f "$archive"' EXIT
git archive --format=tar.gz --prefix=hyperspace_jax/ --output="$archive" HEAD || exit
command=$(printf '%q ' hyperspace-env/bin/hyperspace "$@" --distributed)
name=$(cksum <<< "$command" | cut -d ' ' -f 1)

for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
  if [[ $(state) =~ ^(PREEMPTED|TERMINATED)$ ]]; then
    tpu delete "$POD" --quiet
  fi
  if [[ -z $(state) ]]; then
    tpu create "$POD" --accelerator-type="$TYPE" --version="$VERSION" --spot
  fi
  if [[ $(state) != READY ]] || ! found=$(poll); then
    sleep "$PAUSE"
    continue
  fi
  if [[ $found != *running* ]]; then
    install && start
    status=$?
    if ((status)); then
      sleep "$PAUSE"
      # 255 is a lost connection. Any other failure on a sound pod would recur.
      ((status != 255)) && [[ $(state) == READY ]] && exit "$status"
      continue
    fi
  elif [[ $found != *"running $name"* ]]; then
    echo "$POD is running another command. Wait for it, or choose another POD." >&2
    exit 1
  fi
  await || continue
  # 143 is a SIGTERM. When one host goes, the others fail for want of it.
  [[ $found =~ 143|lost ]] && continue
  status=$(sort -n <<< "$found" | tail -n 1)
  ((status)) || exit 0
  sleep "$PAUSE"
  if [[ $(state) == READY ]]; then
    on_all_hosts 'tail -n 20 hyperspace.log' >&2
    exit "$status"
  fi
done
echo "The run has not finished in $ATTEMPTS attempts." >&2
exit 1
