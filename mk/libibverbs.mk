# The provider under releases of libibverbs other than the system's: one for each private layout.
# The last one's librdmacm is tried on `rdma_cm` too.
RELEASES ?= 56 57 59 63 64 65

.PHONY: test-releases
test-releases:
	@scripts/need-packages $(VERBS_PACKAGES) librdmacm-dev tshark
	@set -e; for release in $(RELEASES); do \
	    folder=$(abspath $(BUILD_DIR))/libibverbs/$$release; \
	    scripts/get-libibverbs $$release $$folder; \
	    echo "libibverbs $$release"; \
	    LD_LIBRARY_PATH=$$folder/lib $(CARGO) test --quiet -p qedr-tests --test provider --test kernel -- --skip stock::; \
	done
	LD_LIBRARY_PATH=$(abspath $(BUILD_DIR))/libibverbs/$(lastword $(RELEASES))/lib \
	    $(CARGO) test --quiet -p qedr-tests --test cm -- --skip both_providers --skip thousand
