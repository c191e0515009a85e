#!/usr/bin/env bash
# Trains on a pod of spot TPUs, and makes the pod again whenever it has been preempted.
#   POD=mine ZONE=us-west4-a TYPE=v5litepod-16 VERSION=v2-alpha-tpuv5-lite \
#     experiments/launch/tpu_pod.sh train --config distarc:ms1mv2 \
#     --data gs://BUCKET/faces_emore --workdir gs://BUCKET/run
# Run it in a clone, on a machine that stays up. The pod is left running, so delete it afterwards.
set -uo pipefail
: "${POD:?}" "${ZONE:?}" "${TYPE:?}" "${VERSION:?}" "${ATTEMPTS:=100}" "${PAUSE:=60}"

tpu() { gcloud compute tpus tpu-vm "$@" --zone="$ZONE"; }
on_all_hosts() { tpu ssh "$POD" --worker=all --command="$1"; }
state() { tpu describe "$POD" --format='value(state)' 2>/dev/null; }

# The images' own Python may be older than 3.11, so uv brings one.
install() {
  tpu scp "$archive" "$POD:hyperspace.tar.gz" --worker=all &&
    on_all_hosts 'python3 -m pip install --quiet --user uv &&
      python3 -m uv venv --quiet --clear --python 3.12 hyperspace-env &&
      python3 -m uv pip install --quiet --python hyperspace-env gcsfs \
        "hyperspace_jax[tpu] @ file://$HOME/hyperspace.tar.gz"'
}

archive=$(mktemp) && trap 'rm -f "$archive"' EXIT
git archive --format=tar.gz --prefix=hyperspace_jax/ --output="$archive" HEAD || exit
command=$(printf '%q ' hyperspace-env/bin/hyperspace "$@" --distributed)

for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
  if [[ $(state) =~ ^(PREEMPTED|TERMINATED)$ ]]; then
    tpu delete "$POD" --quiet
  fi
  if [[ -z $(state) ]]; then
    tpu create "$POD" --accelerator-type="$TYPE" --version="$VERSION" --spot
  fi
  if [[ $(state) != READY ]]; then
    sleep "$PAUSE"
    continue
  fi
  install && on_all_hosts "$command" && exit 0
  status=$?
  sleep "$PAUSE"
  # 143 is a SIGTERM and 255 a lost connection. Any other failure on a sound pod would recur.
  if ((status != 143 && status != 255)) && [[ $(state) == READY ]]; then
    exit "$status"
  fi
done
echo "The run has not finished in $ATTEMPTS attempts." >&2
exit 1
