#!/usr/bin/env bash
# tests/bare/images.sh TARGET: boots the tour under QEMU, and links the images
# that show that the driver has no heap and no panic. `make bare` runs it.
set -euo pipefail

target=$1
build=target/bare
images=$build/$target/release
# The aim for sending, receiving and polling on Cortex-M.
code_limit=$((16 * 1024))

case $target in
thumbv7em-*) machine=(qemu-system-arm -M mps2-an386) ;;
aarch64-*) machine=(qemu-system-aarch64 -M virt -cpu cortex-a53 -nic none) ;;
riscv64*) machine=(qemu-system-riscv64 -M virt -bios none) ;;
*) echo "There is no image for $target" >&2 && exit 2 ;;
esac

fail() {
    echo "$target: $1" >&2
    exit 1
}

build_image() {
    DEFMT_LOG=info scripts/cross "$target" "${CARGO:-cargo}" build --quiet --release \
        --manifest-path tests/bare/Cargo.toml --target-dir "$build" -p qedr-images --bin "$@"
}

# Prints the bytes of code and constants in an image.
code_size() {
    size -A "$images/$1" | awk '$1 == ".text" || $1 == ".rodata" { sum += $2 } END { print sum }'
}

echo "== $target"
if [[ $target == riscv64* ]]; then
    # defmt's symbols lie near address 0, out of reach of ordinary code in RAM at
    # 2 GiB. LTO cannot mix such code with the standard library's.
    RUSTFLAGS=-Ccode-model=large CARGO_PROFILE_RELEASE_LTO=off build_image tour --features tour
else
    build_image tour --features tour
fi
status=0
timeout 120 "${machine[@]}" -display none -monitor none -serial none \
    -semihosting-config enable=on,target=native -kernel "$images/tour" \
    >"$images/tour.frames" 2>"$images/tour.errors" </dev/null || status=$?
"$build/debug/defmt-log" "$images/tour" <"$images/tour.frames" | tee "$images/tour.log"
((status == 0)) || fail "the image exited with status $status: $(<"$images/tour.errors")"
grep -q 'every byte arrived intact' "$images/tour.log" || fail "the log does not reach its end"

build_image datapath
echo "The whole driver links with no allocator and no panic: $(code_size datapath) bytes"

if [[ $target == thumbv7em-* ]]; then
    build_image footprint
    echo "Sending, receiving and polling: $(code_size footprint) bytes"
    (($(code_size footprint) <= code_limit)) || fail "that is more than $code_limit bytes"

    ! complaint=$(build_image datapath --features planted-panic 2>&1) || fail "a planted panic links"
    [[ $complaint == *'undefined symbol: the_image_can_panic'* ]] || fail "$complaint"
    echo "With a planted panic, the link fails"
fi
