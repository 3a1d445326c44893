# The public API, as listed in api/. Whatever is there is a promise, so a change must be deliberate.
LISTED_CRATES := qedr-hsi qedr-ring qedr-uverbs-abi qedr-os-linux qedr-os-bare qedr-model qedr-testbed
LISTING_DIR = $(BUILD_DIR)/listing

.PHONY: api-check api-update api-listing
api-check: api-listing
	diff -ru api $(LISTING_DIR)/api || { echo "The public API has changed. If that is meant, run: make api-update"; exit 1; }

api-update: api-listing
	cp $(LISTING_DIR)/api/* api

# rustdoc's JSON is unstable, hence RUSTC_BOOTSTRAP.
api-listing:
	$(CARGO) build --quiet --locked --manifest-path tests/listing/Cargo.toml --target-dir $(LISTING_DIR)
	RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS='-Zunstable-options --output-format json' \
	    $(CARGO) doc --quiet --no-deps --lib --target-dir $(LISTING_DIR) $(LISTED_CRATES:%=-p %)
	mkdir -p $(LISTING_DIR)/api
	for crate in $(LISTED_CRATES); do \
	    $(LISTING_DIR)/debug/qedr-listing $(LISTING_DIR)/doc/$$(echo $$crate | tr - _).json > $(LISTING_DIR)/api/$$crate.txt || exit; \
	done
