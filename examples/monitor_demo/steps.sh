# The demo's steps: `sh steps.sh validate FILE` and `sh steps.sh load FILE`.
set -eu
rows=$(($(wc -l <"$2")))

if [ "$1" = validate ]; then
  sleep 0.4
  echo "$(basename "$2"): $rows rows, all well formed"
  exit
fi

echo "Connected to the warehouse"
sleep 1
# An unlucky file fails once, so that Retry has something to mend.
if grep -q unlucky "$2" && mkdir "tried-$FILEBELL_JOB_ID" 2>/dev/null; then
  echo "the table orders is locked by a backup" >&2
  exit 1
fi
echo "Loaded $rows rows"
