# The driver with no operating system: images under QEMU, and the C API.
BARE_TARGETS ?= thumbv7em-none-eabihf aarch64-unknown-none riscv64gc-unknown-none-elf
# The target of the C library. Empty means this machine.
C_TARGET ?=

bare_workspace := --manifest-path tests/bare/Cargo.toml
bare_build := $(bare_workspace) --target-dir target/bare

.PHONY: bare bare-images bare-c bare-porting bare-lint bare-tools c-api c-header
bare: bare-images bare-c bare-porting

bare-tools:
	$(CARGO) build --quiet $(bare_build) -p qedr-bare-tools -p qedr-cards

# Boots the tour on each CPU, and proves by linking that the driver has no heap and no panic.
bare-images: bare-tools
	@scripts/need-packages binutils qemu-system-arm qemu-system-misc
	@scripts/need-targets $(BARE_TARGETS)
	@for target in $(BARE_TARGETS); do tests/bare/images.sh $$target || exit; done

bare-c: bare-tools c-api
	@scripts/need-packages binutils gcc libc6-dev pkgconf
	@tests/bare/c.sh

bare-porting:
	@scripts/need-targets aarch64-unknown-none
	@tests/bare/porting.sh aarch64-unknown-none

# The lints of what the main workspace does not build.
bare-lint:
	@scripts/need-targets $(firstword $(BARE_TARGETS))
	$(CARGO) fmt --check $(bare_workspace) -p qedr-bare-tools -p qedr-cards -p qedr-images
	$(CARGO) clippy --quiet -p qedr-os-bare --features c-api -- -D warnings
	$(CARGO) clippy --quiet $(bare_build) -p qedr-cards -- -D warnings
	for images in '--bins' '--bin tour --features tour'; do \
	    scripts/cross $(firstword $(BARE_TARGETS)) \
	        $(CARGO) clippy --quiet $(bare_build) -p qedr-images $$images -- -D warnings || exit; \
	done

# Leaves include/, lib/ and lib/pkgconfig/ in target/c-api, which can be moved anywhere.
c-api:
	$(if $(C_TARGET),@scripts/need-targets $(C_TARGET))
	CARGO_PROFILE_RELEASE_PANIC=abort CARGO_PROFILE_RELEASE_LTO=true $(if $(C_TARGET),scripts/cross $(C_TARGET)) \
	    $(CARGO) rustc --quiet --release --target-dir target/c-build \
	    -p qedr-os-bare --features c-library --crate-type staticlib
	install -D -m 644 target/c-build/$(C_TARGET)/release/libqedr_os_bare.a target/c-api/lib/libqedr_bare.a
	install -D -m 644 -t target/c-api/include qedr-os-bare/c/qedr_bare.h
	mkdir -p target/c-api/lib/pkgconfig
	sed "s/@VERSION@/$$($(CARGO) pkgid -p qedr-os-bare | sed 's/.*[#@]//')/" \
	    qedr-os-bare/c/qedr-bare.pc.in > target/c-api/lib/pkgconfig/qedr-bare.pc

c-header: bare-tools
	target/bare/debug/c-header > qedr-os-bare/c/qedr_bare.h
