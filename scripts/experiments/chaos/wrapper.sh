# Starts a CLI with a child, as a tool would leave one, and notes if an earlier child is alive.
# Run as `sh wrapper.sh LOCKS_FOLDER OVERLAPS_FILE COMMAND…`. The CLI and its child both hold the
# session's lock, so the lock is free only if no process of the last generation is alive.
exec 9>>"$1/$WORKER_POOL_SESSION_ID"
flock --nonblock --conflict-exit-code 9 9
if [ $? -eq 9 ]; then  # Any other failure means that the storm killed `flock`.
    echo "$WORKER_POOL_SESSION_ID" >>"$2"
fi
shift 2
setsid sleep 3600 &
exec "$@"
