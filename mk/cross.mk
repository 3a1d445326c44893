# The tests of the core, the bare-metal driver and the connection manager, under qemu-user.
# s390x is big-endian.
CROSS_CPUS ?= s390x aarch64

.PHONY: cross
cross:
	@scripts/need-packages qemu-user $(CROSS_CPUS:%=gcc-%-linux-gnu) \
	    $(patsubst %,libc6-dev-%-cross,$(CROSS_CPUS:aarch64=arm64))
	@scripts/need-targets $(CROSS_CPUS:%=%-unknown-linux-gnu)
	for cpu in $(CROSS_CPUS); do \
	    scripts/cross $$cpu-unknown-linux-gnu $(CARGO) test --quiet --tests \
	        -p qedr-hsi -p qedr-ring -p qedr-os-bare -p qedr-testbed -p qedr-cm -- --skip tshark || exit; \
	done
