# The workspace's tests, and the programs from elsewhere that run on the software card.
VERBS_PACKAGES := gcc libc6-dev libibverbs-dev ibverbs-providers ibverbs-utils

.PHONY: test pair conformance
test:
	@scripts/need-packages $(VERBS_PACKAGES) librdmacm-dev rdmacm-utils perftest valgrind tshark python3-scapy
	$(CARGO) test --workspace

# make pair PROGRAM='./pingpong -n 50': any program that takes -p PORT [SERVER].
pair:
	@scripts/need-packages $(VERBS_PACKAGES)
	$(CARGO) run --quiet -p qedr-tests --example pair -- $(PROGRAM)

# rdma-core's test suite, on each provider.
conformance: all
	@scripts/need-packages $(VERBS_PACKAGES) python3-pyverbs iproute2
	for provider in stock rust; do \
	    $(RELEASE_DIR)/qedr run --provider $$provider -- \
	        /usr/bin/python3 tests/conformance/run.py --expect tests/conformance/$$provider.txt || exit; \
	done
