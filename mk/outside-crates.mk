# Other people's Rust crates on our provider.
# The crates' build scripts configure a copy of rdma-core and run bindgen on its headers.
CRATE_PACKAGES := cmake make pkg-config python3 libclang1 libclang-common-14-dev libnl-3-dev libnl-route-3-dev
CRATES_DIR = $(BUILD_DIR)/crates

.PHONY: test-crates
test-crates: all
	@scripts/need-packages $(VERBS_PACKAGES) $(CRATE_PACKAGES)
	$(CARGO) build --locked --manifest-path tests/crates/Cargo.toml --target-dir $(CRATES_DIR)
	$(RELEASE_DIR)/qedr run --provider rust -- $(CRATES_DIR)/debug/with-ibverbs
	$(RELEASE_DIR)/qedr run --provider rust -- $(CRATES_DIR)/debug/with-sideway
