# Other people's Rust crates on our provider, and the long form of the thread test.
# The crates' build scripts configure a copy of rdma-core and run bindgen on its headers.
CRATE_PACKAGES := cmake make pkg-config python3 libclang1 libclang-common-14-dev libnl-3-dev libnl-route-3-dev
REQUESTS ?= 10000000
CRATES_DIR = $(BUILD_DIR)/crates

.PHONY: test-crates test-threads soak
test-crates: all
	@scripts/need-packages $(VERBS_PACKAGES) $(CRATE_PACKAGES)
	$(CARGO) build --locked --manifest-path tests/crates/Cargo.toml --target-dir $(CRATES_DIR)
	$(RELEASE_DIR)/qedr run --provider rust -- $(CRATES_DIR)/debug/with-ibverbs
	$(RELEASE_DIR)/qedr run --provider rust -- $(CRATES_DIR)/debug/with-sideway

test-threads: all
	@scripts/need-packages $(VERBS_PACKAGES)
	$(CC) -O2 -Wall -Wextra -pthread tests/programs/threads.c -libverbs -o $(RELEASE_DIR)/threads
	$(RELEASE_DIR)/qedr run --provider rust -- $(RELEASE_DIR)/threads $(REQUESTS)

# Threads on queues of exactly the needed depth, through the provider and then the safe API.
SOAK_SECONDS ?= 600
SOAK_SEED ?= 1
soak:
	@scripts/need-packages $(VERBS_PACKAGES)
	SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) \
	    $(CARGO) test --release -p qedr-tests --test threads --test api soak -- --nocapture
