# Each file in mk/ is named for what its targets build, test or install.
CARGO ?= cargo

.PHONY: all
all:
	$(CARGO) build --release --workspace

include $(wildcard mk/*.mk)
