#!/usr/bin/env bash
# tests/bare/porting.sh TARGET: follows docs/porting.md from an empty folder, runs
# its test, and builds its crate for TARGET. `make bare` runs it.
set -euo pipefail

root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$root" "$work/qedr"
mkdir -p "$work"/port/{src,tests}
cd "$work/port"

# A code block belongs to the file that the line before it ends by naming.
awk '
    /^```/ { inside = !inside; if (!inside) file = ""; next }
    inside { if (file) print > file; next }
    /./ { file = match($0, /`[^`]+\.(rs|toml)`:$/) ? substr($0, RSTART + 1, RLENGTH - 3) : "" }
' "$root/docs/porting.md"

echo "== The porting guide"
# With these, the dependencies that are already built are used again.
cp "$root/tests/bare/Cargo.lock" .
export CARGO_TARGET_DIR=$root/target/bare CARGO_PROFILE_DEV_DEBUG=false
"${CARGO:-cargo}" test --quiet --test software_card
"$root/scripts/cross" "$1" "${CARGO:-cargo}" check --quiet
