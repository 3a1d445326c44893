#!/usr/bin/env bash
# Builds the C programs on the library of `make c-api`, through pkg-config, and
# runs them on software cards. `make bare` runs it.
set -euo pipefail

build=target/bare/debug
export PKG_CONFIG_PATH=target/c-api/lib/pkgconfig
read -ra qedr <<<"$(pkg-config --cflags --libs qedr-bare)"

echo "== C API"
if ! "$build/c-header" | diff -u qedr-os-bare/c/qedr_bare.h -; then
    echo "The header is stale: run make c-header" >&2
    exit 1
fi

warnings=(-Wall -Wextra -Wpedantic -Werror)
for program in example cases; do
    cc -std=c11 -O1 "${warnings[@]}" "tests/bare/c/$program.c" -o "$build/$program" \
        "${qedr[@]}" -L"$build" -lqedr_cards
    LD_LIBRARY_PATH=$build timeout 60 "$build/$program"
done

# Keeps every function of the header, with no C library but for the copies and fills that
# any compiler may call, and sees what else stays.
mapfile -t roots < <(grep -o '\bqedr_[a-z_]*(' qedr-os-bare/c/qedr_bare.h | sed 's/\(.*\)(/-Wl,--require-defined=\1/')
cc -nostdlib -static -Wl,--gc-sections,--entry=qedr_strerror "${roots[@]}" -o "$build/freestanding" \
    -Wl,--defsym={memcpy,memmove,memset,memcmp,bcmp}=0 "${qedr[@]}"
if nm -C "$build/freestanding" | grep -E 'panic|rust_begin_unwind|__rust_alloc'; then
    echo "The C library can panic or allocate" >&2
    exit 1
fi
echo "Its ${#roots[@]} functions link with no C library, no allocator and no panic"
